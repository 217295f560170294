package page

import (
	"encoding/binary"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

const (
	bufferAlignment = 64
	// spillBytes of small writes are gathered before they go out.
	spillBytes = 256 << 10
	// A write of directBytes or more goes out without a copy.
	directBytes = 48 << 10
)

var zeros [bufferAlignment]byte

// Output is a file being written from front to back. After an error it discards what it is given.
type Output struct {
	w io.Writer
	// pending may be appended to directly, followed by a call of spill.
	pending []byte
	sent    int64
	err     error
}

// NewOutput starts a file.
func NewOutput(w io.Writer) *Output { return &Output{w: w} }

// Position is the size of the file so far.
func (o *Output) Position() int64 { return o.sent + int64(len(o.pending)) }

// Err returns the first error.
func (o *Output) Err() error { return o.err }

// Append adds data to the file.
func (o *Output) Append(data []byte) {
	if len(data) >= directBytes {
		o.Flush()
		o.send(data)
		return
	}
	o.pending = append(o.pending, data...)
	o.spill()
}

// Flush passes on all that was appended.
func (o *Output) Flush() {
	o.send(o.pending)
	o.pending = o.pending[:0]
}

func (o *Output) spill() {
	if len(o.pending) >= spillBytes {
		o.Flush()
	}
}

func (o *Output) send(data []byte) {
	if o.err == nil && len(data) > 0 {
		_, o.err = o.w.Write(data)
	}
	o.sent += int64(len(data))
}

// Align pads the file to where a buffer may start, and returns that position.
func (o *Output) Align() int64 {
	o.Append(zeros[:-o.Position()&(bufferAlignment-1)])
	return o.Position()
}

// extent is where a buffer lies in the file.
type extent struct{ start, size int64 }

// stream makes a buffer of whatever write appends.
func (o *Output) stream(write func()) extent {
	start := o.Align()
	write()
	return extent{start, o.Position() - start}
}

func (o *Output) buffer(data []byte) extent {
	return o.stream(func() { o.Append(data) })
}

func (c *Column) addPage(firstRow int64, rows int, typeURL string, description proto.Message, buffers []extent) error {
	encoding, err := filepb.Direct(typeURL, description)
	if err != nil {
		return err
	}
	page := &filepb.ColumnMetadata_Page{Length: uint64(rows), Priority: uint64(firstRow), Encoding: encoding}
	for _, buffer := range buffers {
		page.BufferOffsets = append(page.BufferOffsets, uint64(buffer.start))
		page.BufferSizes = append(page.BufferSizes, uint64(buffer.size))
	}
	c.Pages, err = proto.MarshalOptions{}.MarshalAppend(c.Pages, &filepb.ColumnMetadata{Pages: []*filepb.ColumnMetadata_Page{page}})
	return err
}

// AppendUint appends the low width bytes of v.
func AppendUint(dst []byte, v, width int) []byte {
	return binary.LittleEndian.AppendUint64(dst, uint64(v))[:len(dst)+width]
}

// extend returns dst with n more bytes, of arbitrary contents, and those bytes.
func extend(dst []byte, n int) (all, added []byte) {
	all = slices.Grow(dst, n)[:len(dst)+n]
	return all, all[len(dst):]
}

// pad appends zeros until what follows start has a multiple of alignment bytes.
func pad(dst []byte, start, alignment int) []byte {
	return append(dst, zeros[:(start-len(dst))&(alignment-1)]...)
}
