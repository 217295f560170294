package ivf

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// batchBytes of codes are written at a time, unless their partition must be transposed as a whole.
const batchBytes = 1 << 20

// write stores a segment that is built from so many rows. It asks for the entries of each partition in turn.
func (m *Model) write(ctx context.Context, to indexfile.Files, rows int64, fill func(partition int, add func(id uint64, code []byte)) error) (indexfile.Written, error) {
	file, err := to.Create(ctx, codesFile, m.codesSchema(rows), rows*int64(8+m.CodeBytes()))
	if err != nil {
		return indexfile.Written{}, err
	}
	defer file.Abort()
	var ids []uint64
	var codes, transposed []byte
	var entries uint64
	lists := m.codeField().Type.(*arrow.FixedSizeListType)
	flush := func() {
		if m.Type == PQ {
			codes, transposed = transpose(transposed[:0], codes, len(ids), m.SubVectors), codes
		}
		column := array.NewData(lists, len(ids), []*memory.Buffer{nil}, []arrow.ArrayData{indexfile.Column(lists.Elem(), codes).Data()}, 0, 0)
		err, ids, codes = cmp.Or(err, file.Write(indexfile.Numbers(ids), array.MakeFromData(column))), ids[:0], codes[:0]
	}
	add := func(id uint64, code []byte) {
		if ids, codes, entries = append(ids, id), append(codes, code...), entries+1; m.Type != PQ && len(codes) >= batchBytes {
			flush()
		}
	}
	partitions := &tablepb.Partitions{}
	for partition := range m.Partitions {
		first := entries
		fillErr := fill(partition, add)
		if flush(); fillErr != nil || err != nil {
			return indexfile.Written{}, errors.Join(fillErr, err)
		}
		partitions.Offsets, partitions.Lengths = append(partitions.Offsets, first), append(partitions.Lengths, uint32(entries-first))
	}
	buffers := make([][]byte, 1)
	buffers[0], _ = proto.Marshal(partitions) // numbers cannot fail
	if m.Type == PQ {
		codebook, _ := proto.Marshal(m.tensor(m.codebook))
		buffers = append(buffers, codebook)
	}
	written := indexfile.Written{Sizes: map[string]int64{}, Entries: int64(entries)}
	if written.Sizes[codesFile], err = file.Close(buffers...); err == nil {
		written.Sizes[centroidsFile], err = m.writeCentroids(ctx, to)
	}
	return written, err
}

// transpose appends a matrix column by column.
func transpose(to, matrix []byte, rows, columns int) []byte {
	for column := range columns {
		for row := range rows {
			to = append(to, matrix[row*columns+column])
		}
	}
	return to
}

// Merge writes the entries that segments of this model keep as one, which is built from so many rows.
func (m *Model) Merge(ctx context.Context, segments []indexfile.Files, to indexfile.Files, rows int64) (indexfile.Written, error) {
	sources := make([]*source, len(segments))
	for i, segment := range segments {
		file, err := openCodes(ctx, segment)
		if err != nil {
			return indexfile.Written{}, err
		}
		defer file.Close()
		if !file.fit(m.Layout) {
			return indexfile.Written{}, damaged(segment, codesFile)
		}
		file.buffers = nil // each has a copy of the codebook
		sources[i] = &source{file: file, keeps: segment.Keeps, size: m.CodeBytes()}
		if sources[i].rows, err = file.Scan(ctx, len(segments), idColumn, m.codeField().Name); err != nil {
			return indexfile.Written{}, err
		}
		defer sources[i].rows.Release()
	}
	var spare whole
	return m.write(ctx, to, rows, func(partition int, add func(uint64, []byte)) (err error) {
		for i := 0; i < len(sources) && err == nil; i++ {
			err = sources[i].pour(partition, &spare, add)
		}
		return err
	})
}

// source reads a segment's partitions in order.
type source struct {
	file  *codes
	keeps func(id uint64) bool
	size  int
	rows  array.RecordReader
	// ids and codes are what is left of a batch.
	ids   []uint64
	codes []byte
}

// whole is room for a partition that must be transposed back.
type whole struct {
	ids          []uint64
	codes, byRow []byte
}

func (s *source) pour(partition int, spare *whole, add func(id uint64, code []byte)) error {
	addKept := func(ids []uint64, codes []byte) {
		for row, id := range ids {
			if s.keeps == nil || s.keeps(id) {
				add(id, codes[row*s.size:][:s.size])
			}
		}
	}
	rows := int(s.file.partitions.Lengths[partition])
	if !s.file.quantizer.Transposed {
		return s.read(rows, addKept)
	}
	spare.ids, spare.codes = spare.ids[:0], spare.codes[:0]
	err := s.read(rows, func(ids []uint64, codes []byte) {
		spare.ids, spare.codes = append(spare.ids, ids...), append(spare.codes, codes...)
	})
	if err == nil {
		spare.byRow = transpose(spare.byRow[:0], spare.codes, s.size, rows)
		addKept(spare.ids, spare.byRow)
	}
	return err
}

func (s *source) read(rows int, use func(ids []uint64, codes []byte)) error {
	for rows > 0 {
		if len(s.ids) == 0 {
			if !s.rows.Next() {
				return cmp.Or(s.rows.Err(), io.ErrUnexpectedEOF)
			}
			lists := s.rows.RecordBatch().Column(1).(*array.FixedSizeList)
			s.ids, s.codes = s.rows.RecordBatch().Column(0).(*array.Uint64).Uint64Values(), indexfile.Bytes(lists.ListValues().Data())[lists.Offset()*s.size:]
		}
		n := min(rows, len(s.ids))
		use(s.ids[:n], s.codes[:n*s.size])
		s.ids, s.codes, rows = s.ids[n:], s.codes[n*s.size:], rows-n
	}
	return nil
}
