package storage_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func gzippedRows(t *testing.T) (text, stored []byte) {
	for id := range 10_000 {
		text = fmt.Appendf(text, "{\"id\": %d}\n", id)
	}
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return text, out.Bytes()
}

// readsStoredBytes needs a bucket's URI, and the same bucket as a caller would open it, with the SDK's own transport.
func readsStoredBytes(t *testing.T, uri string, own *blob.Bucket) {
	_, stored := gzippedRows(t)
	options := &blob.WriterOptions{ContentType: "application/json", ContentEncoding: "gzip"}
	require.NoError(t, own.WriteAll(t.Context(), "encoded/rows.jsonl", stored, options))
	for name, store := range map[string]storage.Store{"by URI": open(t, t.Context(), uri), "own bucket": storage.FromBucket(own)} {
		t.Run("gzip "+name, func(t *testing.T) {
			require.NoError(t, store.Copy(t.Context(), "encoded/copy", "encoded/rows.jsonl"))
			listed, err := store.List(t.Context(), "encoded")
			require.NoError(t, err)
			require.Len(t, listed, 2)
			for _, info := range listed {
				require.EqualValues(t, len(stored), info.Size)
				for _, size := range []int64{0, info.Size} {
					r, err := store.Open(t.Context(), info.Key, size)
					require.NoError(t, err)
					for _, span := range [][2]int{{0, len(stored)}, {0, 10}, {100, 2000}, {len(stored) - 8, len(stored)}} {
						got := make([]byte, span[1]-span[0])
						_, err := r.ReadAt(got, int64(span[0]))
						require.NoError(t, err)
						require.True(t, bytes.Equal(stored[span[0]:span[1]], got), "bytes %v of %s", span, info.Key)
					}
				}
				requireContent(t, store, info.Key, stored)
			}
		})
	}
}

func TestS3ReadsStoredBytes(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	uri := server.Bucket(t)
	own, err := s3blob.OpenBucket(t.Context(), server.Client(), strings.TrimPrefix(uri, "s3://"), nil)
	require.NoError(t, err)
	readsStoredBytes(t, uri, own)
}

func TestOtherBytesThanTheStoredOnesAreAnError(t *testing.T) {
	text, stored := gzippedRows(t)
	serve := func(w http.ResponseWriter, r *http.Request, data []byte) {
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(data))
	}
	stream := func(w http.ResponseWriter, data []byte) {
		w.(http.Flusher).Flush() // so that the reply states no length
		_, _ = w.Write(data)
	}
	for name, c := range map[string]struct {
		get     http.HandlerFunc
		kind    failure.Kind
		mention string
	}{
		"ranges of the inflated object": {func(w http.ResponseWriter, r *http.Request) { serve(w, r, text) }, failure.Unsupported, "Content-Encoding"},
		"inflated, without a length":    {func(w http.ResponseWriter, _ *http.Request) { stream(w, text) }, failure.Unsupported, "Content-Encoding"},
		"the range is ignored": {func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Range")
			serve(w, r, stored)
		}, failure.Unsupported, "range"},
		"a long body": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes 0-99/%d", len(stored)))
			stream(w, text)
		}, failure.Unsupported, "Content-Encoding"},
		"a short body": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes 0-99/%d", len(stored)))
			stream(w, stored[:3])
		}, "", "broke off"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if w.Header().Set("ETag", `"1"`); r.Method == http.MethodHead {
					serve(w, r, stored)
				} else {
					c.get(w, r)
				}
			}))
			defer server.Close()
			s3test.Endpoint(server.URL).Setenv(t)
			store := open(t, t.Context(), "s3://bucket")
			for _, size := range []int64{0, int64(len(stored))} {
				r, err := store.Open(t.Context(), "rows.jsonl", size)
				require.NoError(t, err)
				_, err = r.ReadAt(make([]byte, 100), 0)
				requireKind(t, c.kind, err, c.mention)
				require.ErrorContains(t, err, "s3://bucket/rows.jsonl")
			}
			// A whole read may get all of either form, but never a part.
			if data, err := storage.ReadAll(t.Context(), store, "rows.jsonl"); err == nil {
				require.True(t, bytes.Equal(data, stored) || bytes.Equal(data, text), "%d bytes", len(data))
			}
		})
	}
}
