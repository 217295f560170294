package format

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	flatbuffers "github.com/google/flatbuffers/go"
)

// Arrow's decoder sizes slices by the counts in a file's metadata, and running out of memory cannot be
// recovered from. So the counts are checked first. An offset that leads nowhere panics, which can.

// The positions of the fields in Arrow's FlatBuffers tables.
const (
	footerSchema, footerDictionaries, footerBatches = 1, 2, 3
	messageKind, messageHeader, messageMetadata     = 1, 2, 4
	schemaFields, schemaMetadata                    = 1, 2
	fieldType, fieldDictionary                      = 2, 4
	fieldChildren, fieldMetadata                    = 5, 6
	dictionaryID, dictionaryBatch                   = 0, 1
	batchBuffers, batchVariadicCounts               = 2, 4

	blockBytes = 24 // an offset, a metadata length with padding, and a body length

	binaryViewType, stringViewType = 23, 24
	recordBatch                    = -1 << 63
)

var errCounts = errors.New("the metadata lists more than it can hold")

type flatTable struct{ flatbuffers.Table }

func rootOf(data []byte) flatTable {
	return flatTable{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}}
}

func (t flatTable) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(flatbuffers.VOffsetT(4 + 2*field)))
}

func (t flatTable) at(position flatbuffers.UOffsetT) flatTable {
	return flatTable{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(position)}}
}

func (t flatTable) child(field int) flatTable { return t.at(t.Pos + t.offset(field)) }

// vector returns where a vector's elements start, and how many there are.
func (t flatTable) vector(field int) (flatbuffers.UOffsetT, int) {
	offset := t.offset(field)
	if offset == 0 {
		return 0, 0
	}
	if t.VectorLen(offset) > len(t.Bytes)/4 {
		panic(errCounts)
	}
	return t.Vector(offset), t.VectorLen(offset)
}

// viewCounts says how many arrays of views a batch has, by its dictionary's ID or else under recordBatch.
// The decoder reads a number of buffers for each, even past the end of the batch's list of them.
type viewCounts map[int64]int

// checkFields walks a schema or a field, and returns its children's views outside dictionaries.
// The budget ends a walk through fields that contain themselves.
func (t flatTable) checkFields(children, metadata int, budget *int, dictionaries viewCounts) (views int) {
	t.vector(metadata)
	start, count := t.vector(children)
	if *budget -= 4 * count; *budget < 0 {
		panic(errCounts)
	}
	for i := range count {
		field := t.at(start + flatbuffers.UOffsetT(4*i))
		own := field.checkFields(fieldChildren, fieldMetadata, budget, dictionaries)
		if kind := field.GetByteSlot(4+2*fieldType, 0); kind == binaryViewType || kind == stringViewType {
			own++
		}
		if field.offset(fieldDictionary) == 0 {
			views += own
		} else {
			id := field.child(fieldDictionary).id()
			dictionaries[id] = max(dictionaries[id], own)
		}
	}
	return views
}

// id is that of a dictionary's encoding or batch.
func (t flatTable) id() int64 { return t.GetInt64Slot(4+2*dictionaryID, 0) }

func (t flatTable) checkSchema(views viewCounts) {
	budget := len(t.Bytes)
	own := t.checkFields(schemaFields, schemaMetadata, &budget, views)
	views[recordBatch] = max(views[recordBatch], own)
}

func (t flatTable) checkBatch(views int) {
	_, buffers := t.vector(batchBuffers)
	start, count := t.vector(batchVariadicCounts)
	if t.offset(batchVariadicCounts) != 0 && count < views { // without the list, the decoder takes zeros
		panic(errors.New("a batch counts the buffers of too few columns of views"))
	}
	for i := range count {
		if t.GetUint64(start+flatbuffers.UOffsetT(8*i)) > uint64(buffers) {
			panic(errCounts)
		}
	}
}

// checkMessageAt checks the message that starts at offset. It leaves the end of a stream, and a length that is
// out of bounds, to the decoder.
func checkMessageAt(in Input, offset int64, views viewCounts) (err error) {
	defer recoverDamage(&err)
	prefix := make([]byte, 8)
	if offset < 0 || in.Size-offset < int64(len(prefix)) {
		return nil
	} else if _, err := in.ReadAt(prefix, offset); err != nil {
		return err
	}
	// Early writers put no continuation marker before the length.
	length := int64(int32(binary.LittleEndian.Uint32(prefix)))
	if offset += 4; length == -1 {
		length, offset = int64(int32(binary.LittleEndian.Uint32(prefix[4:]))), offset+4
	}
	if length <= 0 || length > min(in.Size-offset, maxMetadataBytes) {
		return nil
	}
	data := make([]byte, length)
	if _, err := in.ReadAt(data, offset); err != nil {
		return err
	}
	message := rootOf(data)
	message.vector(messageMetadata)
	switch ipc.MessageType(message.GetByteSlot(4+2*messageKind, 0)) {
	case ipc.MessageSchema:
		message.child(messageHeader).checkSchema(views)
	case ipc.MessageDictionaryBatch:
		header := message.child(messageHeader)
		header.child(dictionaryBatch).checkBatch(views[header.id()])
	case ipc.MessageRecordBatch:
		message.child(messageHeader).checkBatch(views[recordBatch])
	}
	return nil
}

// block is where a record batch lies in a file.
type block struct{ offset, bytes int64 }

// checkFooter checks the schema and the dictionaries, and returns the record batches.
func checkFooter(in Input, views viewCounts) (_ []block, err error) {
	defer recoverDamage(&err)
	tail := make([]byte, 4+len(ipc.Magic))
	if _, err := in.ReadAt(tail, max(0, in.Size-int64(len(tail)))); err != nil {
		return nil, err
	}
	length := int64(binary.LittleEndian.Uint32(tail))
	if string(tail[4:]) != string(ipc.Magic) || length > in.Size-int64(len(tail)) {
		return nil, errors.New("the Arrow IPC file has no footer: was it written to its end?")
	}
	data := make([]byte, length)
	if _, err := in.ReadAt(data, in.Size-int64(len(tail))-length); err != nil {
		return nil, err
	}
	footer := rootOf(data)
	footer.child(footerSchema).checkSchema(views)
	for _, dictionary := range footer.blocks(footerDictionaries, in.Size) {
		if err := checkMessageAt(in, dictionary.offset, views); err != nil {
			return nil, err
		}
	}
	return footer.blocks(footerBatches, in.Size), nil
}

func (t flatTable) blocks(field int, fileBytes int64) []block {
	start, count := t.vector(field)
	blocks := make([]block, count)
	for i := range blocks {
		at := start + flatbuffers.UOffsetT(blockBytes*i)
		blocks[i] = block{t.GetInt64(at), int64(t.GetInt32(at+8)) + t.GetInt64(at+16)}
		if blocks[i].bytes < 0 || blocks[i].bytes > fileBytes {
			panic(errCounts)
		}
	}
	return blocks
}

// checkedMessages checks each message of a stream before the decoder reads it.
type checkedMessages struct {
	ipc.MessageReader
	in       Input
	section  *io.SectionReader
	buffered *bufio.Reader
	views    viewCounts
}

func (c *checkedMessages) Message() (*ipc.Message, error) {
	in := c.in
	in.ReaderAt = c
	if err := checkMessageAt(in, c.position(), c.views); err != nil {
		return nil, err
	}
	return c.MessageReader.Message()
}

func (c *checkedMessages) position() int64 {
	offset, _ := c.section.Seek(0, io.SeekCurrent) // cannot fail
	return offset - int64(c.buffered.Buffered())
}

// ReadAt looks ahead in the buffer, which saves a request for each message.
func (c *checkedMessages) ReadAt(p []byte, offset int64) (int, error) {
	skip := int(offset - c.position())
	if skip+len(p) > c.buffered.Size() {
		return c.in.ReadAt(p, offset)
	}
	ahead, err := c.buffered.Peek(skip + len(p))
	if err != nil {
		return 0, err
	}
	return copy(p, ahead[skip:]), nil
}
