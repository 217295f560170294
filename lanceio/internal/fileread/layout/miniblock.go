package layout

import (
	"sort"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// maxChunkValues is far more than writers put in a chunk.
const maxChunkValues = 1 << 20

// miniBlock decodes a page of chunks. Each chunk is:
//
//	16 bits         the number of levels
//	16 bits each    the sizes of the repetition and definition levels, if the page has them
//	16 or 32 bits   the size of each value buffer
//	the levels and the value buffers, each of them aligned to 8 bytes
type miniBlock struct {
	window
	page      *fetch.Page
	chunks    []chunk // and one more, with the page's totals
	wordBytes int
	rep, def  *levelReader
	decode    codec.Decoder
	buffers   [][]byte
	// loaded is the chunk in the window, or -1.
	loaded int
	// scratch holds the window's values or, if there is a dictionary, their indices.
	scratch *builder.Vector
	entries *builder.Entries
	indices []uint32
	widened []uint32
}

type chunk struct {
	offset int64
	// firstRow counts the rows that begin in earlier chunks.
	firstRow int64
	values   int32
	// continues says that the chunk opens with the rest of a row.
	continues bool
}

func (l *Leaf) openMiniBlock(page *fetch.Page, stored *filepb.MiniBlockLayout) (_ fetch.Decoder, err error) {
	m := &miniBlock{window: window{leaf: l, rowCeiling: page.Source.RowCeiling}, page: page, wordBytes: 2, loaded: -1}
	if stored.GetHasLargeChunk() {
		m.wordBytes = 4
	}
	if m.structure, err = newStructure(l.Path, stored.GetLayers()); err != nil {
		return nil, err
	}
	if m.rep, err = newLevelReader(stored.GetRepCompression(), m.page.Source.Ceiling); err != nil {
		return nil, err
	}
	if m.def, err = newLevelReader(stored.GetDefCompression(), m.page.Source.Ceiling); err != nil {
		return nil, err
	}

	// The buffers are the chunk sizes, the chunks, then any dictionary and any repetition index.
	buffers := 2 + int(min(stored.GetRepetitionIndexDepth(), 1))
	if stored.GetDictionary() != nil {
		buffers++
	}
	if len(page.Buffers) != buffers || (m.structure.maxRep > 0) != (stored.GetRepetitionIndexDepth() > 0) {
		return nil, fault.Damaged("a mini-block page has %d buffers", len(page.Buffers))
	}
	loaded, err := page.Load(append([]fetch.Span{page.Buffers[0]}, page.Buffers[2:]...)...)
	if err != nil {
		return nil, err
	}
	if err := m.readSizes(loaded.Bytes(page.Buffers[0]), stored.GetNumItems()); err != nil {
		return nil, err
	}
	if m.structure.maxRep > 0 {
		if err := m.readRowIndex(loaded.Bytes(page.Buffers[buffers-1]), int(stored.GetRepetitionIndexDepth())); err != nil {
			return nil, err
		}
	}
	if m.chunks[len(m.chunks)-1].firstRow != page.Rows {
		return nil, errRows
	}
	if err := m.prepareValues(stored, loaded); err != nil {
		return nil, err
	}
	for _, rows := range page.Wanted {
		last := m.chunkOf(rows.End - 1)
		for m.chunks[last+1].firstRow == rows.End && m.chunks[last+1].continues {
			last++
		}
		page.Plan(m.span(m.chunkOf(rows.Start), last))
	}
	return m, nil
}

// readSizes reads a word for each chunk: its size in 8-byte units, less one, above 4 bits with the
// logarithm of its number of values. The last chunk has the values that remain.
func (m *miniBlock) readSizes(words []byte, values uint64) error {
	count := len(words) / m.wordBytes
	m.chunks = make([]chunk, count+1)
	for i := range count {
		word := codec.Word(words[i*m.wordBytes:], m.wordBytes)
		n := uint64(1) << (word & 15)
		if i == count-1 {
			n = values
		}
		if n > values || n > maxChunkValues {
			return fault.Damaged("a page's chunks do not add up to its values")
		}
		values -= n
		m.chunks[i].values = int32(n)
		m.chunks[i+1] = chunk{offset: m.chunks[i].offset + 8*int64(word>>4+1), firstRow: m.chunks[i].firstRow + int64(n)}
		if m.chunks[i+1].offset > m.page.Buffers[1].Size {
			return fault.Damaged("a page's chunks are larger than their buffer")
		}
	}
	return nil
}

// readRowIndex reads, for each chunk, how many rows end in it and how many entries follow the last of them.
func (m *miniBlock) readRowIndex(index []byte, depth int) error {
	count, stride := len(m.chunks)-1, 8*(depth+1)
	if len(index)%stride != 0 || len(index)/stride != count {
		return fault.Damaged("a page's repetition index does not match its chunks")
	}
	ended := uint64(0)
	for i := range count {
		ends, next := codec.Word(index[i*stride:], 8), &m.chunks[i+1]
		if ends > uint64(m.page.Rows)-ended {
			return errRows
		}
		ended += ends
		next.firstRow, next.continues = int64(ended), codec.Word(index[i*stride+8:], 8) > 0
		if next.continues {
			next.firstRow++
		}
		if next.firstRow < m.chunks[i].firstRow || next.continues && i == count-1 {
			return errRows
		}
	}
	return nil
}

func (m *miniBlock) prepareValues(stored *filepb.MiniBlockLayout, loaded fetch.Loaded) error {
	values := m.leaf.values()
	m.scratch = values.Scratch()
	switch {
	case stored.GetDictionary() != nil:
		decode, err := codec.ForBlock(stored.GetDictionary(), m.scratch, m.page.Source.Ceiling)
		if err != nil {
			return err
		}
		if err := decode(m.scratch, [][]byte{loaded.Bytes(m.page.Buffers[2])}, int(stored.GetNumDictionaryItems())); err != nil {
			return err
		}
		indexBytes, err := codec.IndexBytes(stored.GetValueCompression())
		if err != nil {
			return err
		}
		m.entries, m.scratch = builder.NewEntries(m.scratch), builder.Words(indexBytes)
		m.valueSize = m.entries.ValueSize(values)
		m.appendValues = func(start, end int) { values.AppendEntries(m.entries, m.indices[start:end]) }
	case values.Kind == builder.Dictionary:
		return fault.Unsupported("a page without a dictionary in a column of %s", values.Type)
	default:
		m.valueSize = values.ValueSize()
		m.appendValues = func(start, end int) { values.AppendRange(m.scratch, start, end) }
	}
	decode, buffers, err := codec.ForChunks(stored.GetValueCompression(), m.scratch, m.page.Source.Ceiling)
	if err == nil && uint64(buffers) != stored.GetNumBuffers() {
		err = fault.Damaged("chunks have %d buffers where their encoding needs %d", stored.GetNumBuffers(), buffers)
	}
	m.decode, m.buffers = decode, make([][]byte, 2+buffers)
	return err
}

// chunkOf finds the chunk in which a row begins.
func (m *miniBlock) chunkOf(row int64) int {
	return sort.Search(len(m.chunks)-1, func(i int) bool { return m.chunks[i+1].firstRow > row })
}

func (m *miniBlock) span(first, last int) fetch.Span {
	return m.page.Buffers[1].Part(m.chunks[first].offset, m.chunks[last+1].offset)
}

func (m *miniBlock) Decode(rows fetch.Range, limit int64) (int64, error) {
	room := limit - m.leaf.size()
	if room <= 0 {
		return 0, nil
	}
	if m.loaded < 0 || rows.Start >= m.chunks[m.loaded+1].firstRow {
		i := m.loaded + 1
		if rows.Start >= m.chunks[i+1].firstRow {
			i = m.chunkOf(rows.Start)
		}
		whole := m.chunks[i].firstRow == rows.Start && m.chunks[i+1].firstRow <= rows.End
		if whole && m.structure.maxRep == 0 && m.entries == nil {
			return m.appendChunk(i)
		}
		if err := m.load(i); err != nil {
			return 0, err
		}
	}
	if err := m.skipTo(rows.Start); err != nil {
		return 0, err
	}
	if err := m.appendTo(rows.End, room); err != nil {
		return 0, err
	}
	for m.entry == m.levels.n && m.chunks[m.loaded+1].continues {
		if m.leaf.size()-limit > m.rowCeiling {
			return 0, fault.RowTooLarge(m.rowCeiling)
		}
		if err := m.load(m.loaded + 1); err != nil {
			return 0, err
		}
		if err := m.appendTo(m.row, room); err != nil {
			return 0, err
		}
	}
	return m.row - rows.Start, nil
}

// appendChunk decodes a chunk straight into the leaf.
func (m *miniBlock) appendChunk(i int) (int64, error) {
	if err := m.decodeChunk(i, m.leaf.values()); err != nil {
		return 0, err
	}
	return int64(m.levels.n), m.structure.apply(m.levels, m.levels.n)
}

// load decodes a chunk into the window.
func (m *miniBlock) load(i int) error {
	m.scratch.Reset()
	if err := m.decodeChunk(i, m.scratch); err != nil {
		return err
	}
	m.entry, m.value, m.row = 0, 0, m.chunks[i].firstRow
	if m.structure.maxRep > 0 {
		_, end := m.seek(-1, m.levels.n)
		if end != m.chunks[i+1].firstRow || m.levels.n == 0 || m.chunks[i].continues == (m.levels.rep[0] == m.structure.maxRep) {
			return errRows
		}
	}
	if m.entries == nil {
		return nil
	}
	m.indices = m.scratch.Indices(&m.widened)
	return m.checkIndices()
}

// checkIndices allows an index past the dictionary only for a null.
func (m *miniBlock) checkIndices() error {
	top := uint32(0)
	for _, index := range m.indices {
		top = max(top, index)
	}
	if int(top) < m.entries.Len() {
		return nil
	}
	indices := m.indices
	for i := range m.levels.n {
		if _, def := m.levels.at(i); def <= m.structure.visible {
			if def == 0 && int(indices[0]) >= m.entries.Len() {
				return fault.Damaged("index %d lies outside a dictionary of %d entries", indices[0], m.entries.Len())
			}
			indices = indices[1:]
		}
	}
	return nil
}

// decodeChunk sets m.levels, and appends the values to dst.
func (m *miniBlock) decodeChunk(i int, dst *builder.Vector) error {
	data, err := m.page.Bytes(m.span(i, i))
	if err != nil {
		return err
	}
	if err := m.split(data); err != nil {
		return err
	}
	values := int(m.chunks[i].values)
	m.loaded, m.levels.n = i, values
	if m.rep != nil || m.def != nil {
		m.levels.n = int(codec.Word(data, 2))
	}
	if m.rep != nil {
		// Some official writers let the 16-bit count wrap around in a chunk with many empty or null lists.
		m.levels.n += max(codec.Capacity(m.rep.encoding, m.buffers[0])-m.levels.n, 0) &^ 0xffff
	}
	if m.levels.rep, err = m.rep.read(m.buffers[0], m.levels.n); err != nil {
		return err
	}
	if m.levels.def, err = m.def.read(m.buffers[1], m.levels.n); err != nil {
		return err
	}
	if err := m.structure.check(m.levels); err != nil {
		return err
	}
	if m.structure.values(m.levels) != values {
		return fault.Damaged("a chunk's levels do not match its values")
	}
	return m.decode(dst, m.buffers[2:], values)
}

// split finds a chunk's levels and value buffers.
func (m *miniBlock) split(data []byte) error {
	sizeBytes := func(buffer int) int {
		switch {
		case buffer >= 2:
			return m.wordBytes
		case buffer == 0 && m.rep != nil, buffer == 1 && m.def != nil:
			return 2
		}
		return 0
	}
	header := 2
	at := header + sizeBytes(0) + sizeBytes(1) + (len(m.buffers)-2)*m.wordBytes
	for i := range m.buffers {
		width := sizeBytes(i)
		if width == 0 {
			continue
		}
		at = (at + 7) &^ 7
		if at > len(data) || codec.Word(data[header:], width) > uint64(len(data)-at) {
			return fault.Damaged("a chunk's buffers are larger than the chunk")
		}
		m.buffers[i] = data[at:][:codec.Word(data[header:], width)]
		header, at = header+width, at+len(m.buffers[i])
	}
	return nil
}
