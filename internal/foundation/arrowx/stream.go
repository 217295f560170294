package arrowx

import (
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// StreamWriter writes an IPC stream. Use it in place of [ipc.Writer], which does not send a dictionary that is
// nearly equal to the one before: floats that differ by under 1e-5, or text that differs by trailing NULs.
type StreamWriter struct {
	schema       *arrow.Schema
	messages     messages
	encoder      *ipc.Writer
	dictionaries []arrow.ArrayData // of the last batch
}

// NewStreamWriter writes nothing yet.
func NewStreamWriter(out io.Writer, schema *arrow.Schema) *StreamWriter {
	w := &StreamWriter{schema: schema, messages: messages{out: out}}
	w.encoder = w.newEncoder()
	return w
}

func (w *StreamWriter) newEncoder() *ipc.Writer {
	return ipc.NewWriterWithPayloadWriter(&w.messages, ipc.WithSchema(w.schema), ipc.WithAllocator(Pool))
}

// Write sends a batch, after any dictionaries that it needs.
func (w *StreamWriter) Write(batch arrow.RecordBatch) error {
	var dictionaries []arrow.ArrayData
	for _, column := range batch.Columns() {
		dictionaries = appendDictionaries(dictionaries, column.Data())
	}
	// The encoder compares only dictionaries of one length, and a new encoder has none to compare with.
	if w.dictionaries != nil && !slices.EqualFunc(w.dictionaries, dictionaries, cannotBeConfused) {
		if err := w.encoder.Close(); err != nil {
			return err
		}
		w.encoder, w.messages.repeatsSchema = w.newEncoder(), true
	}
	w.dictionaries = dictionaries
	return w.encoder.Write(batch)
}

func cannotBeConfused(a, b arrow.ArrayData) bool { return a == b || a.Len() != b.Len() }

func appendDictionaries(found []arrow.ArrayData, data arrow.ArrayData) []arrow.ArrayData {
	if values := dictionaryOf(data); values != nil {
		found = appendDictionaries(append(found, values), values)
	}
	for _, child := range data.Children() {
		found = appendDictionaries(found, child)
	}
	return found
}

// Close ends the stream.
func (w *StreamWriter) Close() error {
	if err := w.encoder.Close(); err != nil {
		return err
	}
	const endOfStream = "\xff\xff\xff\xff\x00\x00\x00\x00"
	_, err := io.WriteString(w.messages.out, endOfStream)
	return err
}

// messages joins what successive encoders write into one stream.
type messages struct {
	out           io.Writer
	repeatsSchema bool // the next message does
}

func (m *messages) WritePayload(payload ipc.Payload) error {
	if m.repeatsSchema {
		m.repeatsSchema = false
		return nil
	}
	_, err := payload.WritePayload(m.out)
	return err
}

func (*messages) Start() error { return nil }
func (*messages) Close() error { return nil }
