package btree

import (
	"context"
	"errors"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
)

const (
	dataFile   = "page_data.lance"
	lookupFile = "page_lookup.lance"
	pageRows   = 4096
	// heldBytes bounds the text that waits to be written.
	heldBytes = 8 << 20
)

// writer takes entries in order.
type writer struct {
	to   indexfile.Files
	data *indexfile.Writer
	err  error

	rows      int64
	values    column
	ids       []uint64
	textBytes int

	// These describe each page.
	first, last column
	nulls       []uint32
}

func newWriter(ctx context.Context, to indexfile.Files, o order, bytes int64) (*writer, error) {
	fields := []arrow.Field{{Name: "values", Type: o.DataType, Nullable: true}, {Name: "ids", Type: arrow.PrimitiveTypes.Uint64}}
	data, err := to.Create(ctx, dataFile, arrow.NewSchema(fields, nil), bytes)
	return &writer{to: to, data: data, values: column{order: o}, first: column{order: o}, last: column{order: o}}, err
}

func (w *writer) addNull(id uint64) {
	w.makeRoom()
	if w.rows%pageRows == 0 {
		w.first.nulls, w.nulls = w.first.nulls+1, append(w.nulls, 0)
	}
	w.nulls[len(w.nulls)-1]++
	w.values.nulls, w.ids, w.rows = w.values.nulls+1, append(w.ids, id), w.rows+1
}

// addText keeps the text, which must not change.
func (w *writer) addText(key uint64, text string, id uint64) {
	if w.makeRoom(); w.rows%pageRows == 0 {
		w.first.texts = append(w.first.texts, text)
	}
	w.values.texts, w.textBytes = append(w.values.texts, text), w.textBytes+len(text)
	w.append([]entry{{key, id}})
}

func (w *writer) addNumber(key, id uint64) {
	if w.rows%pageRows == 0 {
		w.addNumbers([]entry{{key, id}})
	} else {
		w.values.keys, w.ids, w.rows = append(w.values.keys, key), append(w.ids, id), w.rows+1
	}
}

func (w *writer) addNumbers(entries []entry) {
	for len(entries) > 0 {
		w.makeRoom()
		n := min(len(entries), int(pageRows-w.rows%pageRows))
		w.append(entries[:n])
		entries = entries[n:]
	}
}

// append takes entries that fit in the page.
func (w *writer) append(entries []entry) {
	if w.rows%pageRows == 0 {
		w.first.keys, w.nulls = append(w.first.keys, entries[0].key), append(w.nulls, 0)
	}
	keys, ids := w.values.keys, w.ids
	for _, e := range entries {
		keys, ids = append(keys, e.key), append(ids, e.id)
	}
	w.values.keys, w.ids, w.rows = keys, ids, w.rows+int64(len(entries))
}

func (w *writer) makeRoom() {
	if w.rows%pageRows == 0 || w.textBytes > heldBytes {
		w.flush(w.rows%pageRows == 0)
	}
}

func (w *writer) flush(endsPage bool) {
	if w.values.len() == 0 {
		return
	}
	if n := len(w.values.keys); endsPage && n == 0 {
		w.last.nulls++
	} else if endsPage {
		if w.last.keys = append(w.last.keys, w.values.keys[n-1]); w.values.width == 0 {
			w.last.texts = append(w.last.texts, w.values.texts[n-1])
		}
	}
	values, err := w.values.take()
	if err == nil {
		err = w.data.Write(values, indexfile.Numbers(w.ids))
		values.Release()
	}
	if w.ids, w.textBytes = w.ids[:0], 0; w.err == nil {
		w.err = err
	}
}

func (w *writer) close(ctx context.Context) (indexfile.Written, error) {
	if w.flush(true); w.err != nil {
		return indexfile.Written{}, w.err
	}
	dataBytes, err := w.data.Close()
	if err != nil {
		return indexfile.Written{}, err
	}
	lookupBytes, err := w.writeLookup(ctx)
	return indexfile.Written{Sizes: map[string]int64{dataFile: dataBytes, lookupFile: lookupBytes}, Entries: w.rows}, err
}

func (w *writer) writeLookup(ctx context.Context) (int64, error) {
	first, err := w.first.take()
	last, lastErr := w.last.take()
	if err = errors.Join(err, lastErr); err != nil {
		return 0, err
	}
	defer first.Release()
	defer last.Release()
	fields := []arrow.Field{
		{Name: "min", Type: first.DataType(), Nullable: true}, {Name: "max", Type: last.DataType(), Nullable: true},
		{Name: "null_count", Type: arrow.PrimitiveTypes.Uint32}, {Name: "page_idx", Type: arrow.PrimitiveTypes.Uint32},
	}
	lookup, err := w.to.Create(ctx, lookupFile, arrow.NewSchema(fields, new(arrow.MetadataFrom(map[string]string{"batch_size": strconv.Itoa(pageRows)}))), 0)
	if err != nil {
		return 0, err
	}
	defer lookup.Abort()
	numbers := make([]uint32, len(w.nulls))
	for i := range numbers {
		numbers[i] = uint32(i)
	}
	if err := lookup.Write(first, last, indexfile.Numbers(w.nulls), indexfile.Numbers(numbers)); err != nil {
		return 0, err
	}
	return lookup.Close()
}
