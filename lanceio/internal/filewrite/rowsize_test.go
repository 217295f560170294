package filewrite

import (
	"io"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// The lists are only measured, so their items need no bytes.
func TestRowThatCouldNotBeReadIsRefused(t *testing.T) {
	mebibyte := &arrow.FixedSizeBinaryType{ByteWidth: 1 << 20}
	listType := arrow.ListOf(mebibyte)
	s, err := schema.FromArrow(arrow.NewSchema([]arrow.Field{{Name: "frames", Type: listType}}, nil), 0)
	require.NoError(t, err)
	closeAfter := func(fileBytes int, offsets ...int32) error {
		items := array.NewData(mebibyte, int(offsets[len(offsets)-1]), []*memory.Buffer{nil, nil}, nil, 0, 0)
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(offsets))}
		lists := array.NewData(listType, len(offsets)-1, buffers, []arrow.ArrayData{items}, 0, 0)
		w, err := New(io.Discard, s, Options{Version: schema.V2_2})
		require.NoError(t, err)
		w.out.Append(make([]byte, fileBytes))
		w.largest.measure(s.Fields[0], lists, 0, lists.Len())
		_, err = w.Close()
		return err
	}
	require.NoError(t, closeAfter(0, 0, 4000, 8000, 12000), "rows count one by one")
	require.NoError(t, closeAfter(1<<20, 0, 1, 5000, 5001), "a larger file may hold a larger row")
	for _, err := range []error{closeAfter(0, 0, 1, 5000, 5001), closeAfter(1<<20, 0, 20_000)} {
		require.ErrorContains(t, err, `column "frames" has a row of`)
		kind, _ := failure.KindOf(err)
		require.Equal(t, failure.Unsupported, kind)
	}
}
