package assetio_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/assetio"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

const refType = "struct<path: string, offset: uint64, size: uint64>"

var layouts = []string{"files", "blobs"}

func typeOf(t testing.TB, text string) arrow.DataType {
	t.Helper()
	parsed, err := arrowx.ParseType(text)
	require.NoError(t, err)
	return parsed
}

// values parses JSON in which $ stands for dir.
func values(t testing.TB, typeText, text, dir string) arrow.Array {
	t.Helper()
	parsed, _, err := array.FromJSON(memory.DefaultAllocator, typeOf(t, typeText), strings.NewReader(strings.ReplaceAll(text, "$", dir)))
	require.NoError(t, err)
	return parsed
}

// batchOf has the row numbers in "id", and then the columns "a", "b" and so on.
func batchOf(columns ...arrow.Array) arrow.RecordBatch {
	ids := array.NewInt64Builder(memory.DefaultAllocator)
	for i := range columns[0].Len() {
		ids.Append(int64(i))
	}
	fields := []arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}}
	for i, column := range columns {
		fields = append(fields, arrow.Field{Name: string(rune('a' + i)), Type: column.DataType(), Nullable: true})
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), append([]arrow.Array{ids.NewArray()}, columns...), int64(columns[0].Len()))
}

// sources makes a file for each name, holding that name.
func sources(t testing.TB, dir string, names ...string) string {
	t.Helper()
	for _, name := range names {
		require.NoError(t, storage.Put(t.Context(), folder(t, dir), name, []byte(name)))
	}
	return dir
}

func folder(t testing.TB, uri string) storage.Store {
	t.Helper()
	store, err := storage.Open(t.Context(), uri)
	require.NoError(t, err)
	return store
}

// contents returns each object in dir by name.
func contents(t testing.TB, dir string) map[string]string {
	t.Helper()
	objects, err := storage.Walk(t.Context(), folder(t, dir), "")
	require.NoError(t, err)
	found := map[string]string{}
	for _, object := range objects {
		data, err := storage.ReadAll(t.Context(), folder(t, dir), object.Key)
		require.NoError(t, err)
		found[object.Key] = string(data)
	}
	return found
}

// write stores every column but "id".
func write(t testing.TB, ctx context.Context, dir string, options assetio.Options, batch arrow.RecordBatch) (arrow.RecordBatch, assetio.Summary, error) {
	t.Helper()
	options.Columns = arrowx.FieldNames(batch.Schema())[1:]
	w, err := assetio.NewWriter(ctx, dir, batch.Schema(), options)
	require.NoError(t, err)
	defer w.Abort()
	out, err := w.Rewrite(batch)
	summary, closeErr := w.Close()
	require.Equal(t, err, closeErr)
	if err == nil {
		planned, err := assetio.OutputSchema(batch.Schema(), options)
		require.NoError(t, err)
		require.True(t, planned.Equal(out.Schema()))
		require.NoError(t, assetio.Verify(ctx, dir, summary))
	}
	return out, summary, err
}

func requireValues(t testing.TB, typeText, text, dir string, got arrow.Array) {
	t.Helper()
	require.Empty(t, arrowtest.DiffArrays(values(t, typeText, text, dir), got))
}

// requireBytes reads the assets back and compares them with text, given as JSON of the same shape.
func requireBytes(t testing.TB, want string, stored arrow.Array) {
	t.Helper()
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	got, err := assetio.Read(t.Context(), mem, stored)
	require.NoError(t, err)
	defer got.Release()
	var plain func(arrow.Array, int) any
	plain = func(a arrow.Array, i int) any {
		list, isList := a.(array.ListLike)
		if a.IsNull(i) {
			return nil
		} else if !isList {
			return string(a.(*array.LargeBinary).Value(i))
		}
		elements := []any{}
		for j, end := list.ValueOffsets(i); j < end; j++ {
			elements = append(elements, plain(list.ListValues(), int(j)))
		}
		return elements
	}
	rows := []any{}
	for i := range got.Len() {
		rows = append(rows, plain(got, i))
	}
	text, err := json.Marshal(rows)
	require.NoError(t, err)
	require.JSONEq(t, want, string(text))
}

func requireKind(t testing.TB, want failure.Kind, err error, mentions ...string) {
	t.Helper()
	for _, mention := range mentions {
		require.ErrorContains(t, err, mention)
	}
	kind, _ := failure.KindOf(err)
	require.Equal(t, want, kind, "%v", err)
}

func TestFilesLayout(t *testing.T) {
	in, dir := sources(t, t.TempDir(), "cat.JPG", "odd.name with space", "a.b/plain"), t.TempDir()
	paths := values(t, "string", `["$/cat.JPG", null, "file://$/odd.name%20with%20space", "$/a.b/plain"]`, in)
	out, summary, err := write(t, t.Context(), dir, assetio.Options{}, batchOf(paths))
	require.NoError(t, err)
	requireValues(t, "string", `["$/00000000.JPG", null, "$/00000001", "$/00000002"]`, dir, out.Column(1))
	require.Equal(t, map[string]string{"00000000.JPG": "cat.JPG", "00000001": "odd.name with space", "00000002": "a.b/plain"}, contents(t, dir))
	require.Equal(t, [3]int64{3, 3, 35}, [3]int64{summary.Assets, summary.Objects, summary.Bytes})
}

func TestBlobsLayout(t *testing.T) {
	in, dir := sources(t, t.TempDir(), "abc", "de", "longer-than-a-block", "f"), t.TempDir()
	refs := values(t, refType, `[
		{"path": "$/abc", "offset": 0, "size": 3}, {"path": "$/de", "offset": 0, "size": 2}, {"path": "$/abc", "offset": 1, "size": 1},
		{"path": "$/longer-than-a-block", "offset": 0, "size": 19}, {"path": "$/f", "offset": 1, "size": 0},
		null, {"path": null}, {"path": "$/f", "offset": 0, "size": 1}]`, in)
	out, _, err := write(t, t.Context(), dir, assetio.Options{Layout: "blobs", TargetBytes: 5}, batchOf(refs))
	require.NoError(t, err)
	requireValues(t, refType, `[
		{"path": "$/block-00000.bin", "offset": 0, "size": 3}, {"path": "$/block-00000.bin", "offset": 3, "size": 2},
		{"path": "$/block-00001.bin", "offset": 0, "size": 1},
		{"path": "$/block-00002.bin", "offset": 0, "size": 19}, {"path": "$/block-00002.bin", "offset": 19, "size": 0},
		null, null, {"path": "$/block-00003.bin", "offset": 0, "size": 1}]`, dir, out.Column(1))
	require.Equal(t, map[string]string{
		"block-00000.bin": "abcde", "block-00001.bin": "b", "block-00002.bin": "longer-than-a-block", "block-00003.bin": "f",
	}, contents(t, dir))
}

func TestOtherFormsOfAsset(t *testing.T) {
	in := sources(t, t.TempDir(), "x", "yz")
	paths := values(t, "string", `["$/yz", null, "$/x"]`, in)
	dictionary := array.NewDictionaryArray(&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: paths.DataType()},
		values(t, "int8", `[2, 1, null, 0]`, ""), paths)
	for want, column := range map[string]arrow.Array{
		`["x", null, null, "yz"]`: dictionary,
		`[null, null]`:            array.NewNull(2),
		`["hi", "x", null]`:       values(t, "struct<bytes: binary, path: string>", `[{"bytes": "aGk=", "path": "name.png"}, {"path": "$/x"}, {}]`, in),
		`["z"]`:                   values(t, "struct<size: int64, offset: int32, path: large_string>", `[{"path": "$/yz", "offset": 1, "size": 1}]`, in),
	} {
		requireBytes(t, want, column)
		for _, layout := range layouts {
			out, _, err := write(t, t.Context(), t.TempDir(), assetio.Options{Layout: layout}, batchOf(column))
			require.NoError(t, err)
			requireBytes(t, want, out.Column(1))
		}
	}
}

// Bytes in any shape survive being stored, stored again from their paths or references, shuffled and read.
func TestRandomColumnsSurvive(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		shape := "%s"
		for range rng.IntN(3) {
			shape = fmt.Sprintf([]string{"list<%s>", "large_list<%s>", "fixed_size_list<%s, 2>"}[rng.IntN(3)], shape)
		}
		original := arrowtest.RandomArray(rng, typeOf(t, fmt.Sprintf(shape, "large_binary")), rng.IntN(12), arrowtest.RandomShape(rng))
		stored := original
		for range 2 {
			options := assetio.Options{Layout: layouts[min(1, rng.IntN(4))], TargetBytes: 1 << rng.IntN(12), MaxInFlight: 1 + rng.IntN(4)}
			out, _, err := write(t, t.Context(), t.TempDir(), options, batchOf(stored))
			require.NoError(t, err)
			stored = out.Column(1)
		}
		picks := make([]int32, original.Len())
		for i := range picks {
			if picks[i] = int32(i); rng.IntN(3) == 0 {
				picks[i] = rng.Int32N(int32(len(picks)))
			}
		}
		want, err := arrowx.Take(nil, original, picks)
		require.NoError(t, err)
		plain := strings.NewReplacer("fixed_size_list", "list", ", 2>", ">", "%s", "large_binary").Replace(shape)
		want, err = arrowx.Cast(nil, want, typeOf(t, plain))
		require.NoError(t, err)
		picked, err := arrowx.Take(nil, stored, picks)
		require.NoError(t, err)
		got, err := assetio.Read(t.Context(), arrowx.Pool, picked)
		require.NoError(t, err)
		require.Empty(t, arrowtest.DiffArrays(want, got), "seed %d", seed)
		got.Release()
	}
}

func TestMissingAssets(t *testing.T) {
	in := sources(t, t.TempDir(), "1", "2", "3", "4", "5", "folder/f")
	batch := batchOf(
		values(t, "string", `["$/1", "$/gone", "$/2", null, "", "$/folder"]`, in),
		values(t, "list<string>", `[["$/3"], ["$/4"], ["$/5", "$/gone"], [], null, null]`, in))
	for _, layout := range layouts {
		dir := filepath.Join(t.TempDir(), "attempt")
		_, _, err := write(t, t.Context(), dir, assetio.Options{Layout: layout, MaxInFlight: 1}, batch)
		requireKind(t, failure.BadInput, err, `"a"`, in+"/gone", "set_null")
		require.NoDirExists(t, dir)

		out, summary, err := write(t, t.Context(), t.TempDir(), assetio.Options{Layout: layout, Missing: "set_null"}, batch)
		require.NoError(t, err)
		requireBytes(t, `["1", null, "2", null, null, null]`, out.Column(1))
		requireBytes(t, `[["3"], ["4"], ["5", null], [], null, null]`, out.Column(2))
		require.EqualValues(t, 4, summary.SetNull)

		out, summary, err = write(t, t.Context(), t.TempDir(), assetio.Options{Layout: layout, Missing: "drop_row"}, batch)
		require.NoError(t, err)
		requireValues(t, "int64", `[0, 3]`, "", out.Column(0))
		requireBytes(t, `["1", null]`, out.Column(1))
		requireBytes(t, `[["3"], []]`, out.Column(2))
		require.EqualValues(t, 4, summary.RowsDropped)
		require.EqualValues(t, 2, summary.Bytes, "nothing is stored for a dropped row")
	}
}

func TestBadValuesAreNotMissingOnes(t *testing.T) {
	root := sources(t, t.TempDir(), "in/f", "private/f")
	require.NoError(t, os.Symlink("../private/f", root+"/in/link"))
	ctx := storage.Confine(t.Context(), []string{root + "/in", root + "/out"})
	for _, test := range []struct {
		path, extent string
		kind         failure.Kind
		mention      string
	}{
		{"in/f", `"offset": 0, "size": 1`, failure.BadInput, `"in/f" is relative`},
		{strings.Repeat("text ", 1000), `"offset": 0, "size": 1`, failure.BadInput, `"…`},
		{"s3://key:SECRET@b/f", `"offset": 0, "size": 1`, failure.BadInput, "user info"},
		{"$/in/f", `"offset": 2, "size": 3`, failure.BadInput, "pass the end"},
		{"$/in/f", `"offset": 1, "size": 9223372036854775807`, failure.BadInput, "pass the end"},
		{"$/in/f", `"offset": -1, "size": 1`, failure.BadInput, "negative"},
		{"$/in/f", `"offset": 0`, failure.BadInput, "null"},
		{"$/in/../private/f", `"offset": 0, "size": 1`, storage.Denied, "private/f"},
		{"$/in/link", `"offset": 0, "size": 1`, storage.Denied, "in/link"},
	} {
		refs := values(t, "struct<path: string, offset: int64, size: int64>", fmt.Sprintf(`[{"path": %q, %s}]`, test.path, test.extent), root)
		_, err := assetio.Read(ctx, nil, refs)
		requireKind(t, test.kind, err, test.mention)
		require.NotContains(t, err.Error(), "SECRET")
		for _, layout := range layouts {
			_, _, err := write(t, ctx, root+"/out", assetio.Options{Layout: layout, Missing: "set_null"}, batchOf(refs))
			requireKind(t, test.kind, err, `"a"`, test.mention)
		}
	}
	_, err := assetio.Read(ctx, nil, values(t, "string", `["$/in/gone"]`, root))
	requireKind(t, failure.BadInput, err, root+"/in/gone")
}

func TestOutputSchema(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "image", Type: arrow.BinaryTypes.LargeBinary, Metadata: arrow.MetadataFrom(map[string]string{"lance-encoding:blob": "true", "unit": "px"})},
		{Name: "count", Type: typeOf(t, "list<int32>")},
		{Name: "extra", Type: typeOf(t, "struct<path: string, offset: uint64, size: uint64, label: string>")},
	}, nil)
	out, err := assetio.OutputSchema(schema, assetio.Options{Columns: []string{"image"}, Layout: "blobs"})
	require.NoError(t, err)
	require.Equal(t, refType, arrowx.FormatType(out.Field(0).Type))
	require.Equal(t, []string{"unit"}, out.Field(0).Metadata.Keys())
	require.Equal(t, schema.Fields()[1:], out.Fields()[1:])

	for mention, options := range map[string]assetio.Options{
		`did you mean "image"`: {Columns: []string{"imag"}},
		"list<int32>":          {Columns: []string{"count"}},
		"label":                {Columns: []string{"extra"}},
		"twice":                {Columns: []string{"image", "image"}},
		"no column":            {},
		"tar":                  {Columns: []string{"image"}, Layout: "tar"},
		"skip":                 {Columns: []string{"image"}, Missing: "skip"},
		"positive":             {Columns: []string{"image"}, MaxInFlight: -1},
	} {
		_, err := assetio.OutputSchema(schema, options)
		requireKind(t, failure.Invalid, err, mention)
	}
}

func TestVerify(t *testing.T) {
	for name, damage := range map[string]func(file string) error{
		"removed":   os.Remove,
		"truncated": func(file string) error { return os.Truncate(file, 1) },
		"renamed":   func(file string) error { return os.Rename(file, file+"x") },
	} {
		dir := t.TempDir()
		_, written, err := write(t, t.Context(), dir, assetio.Options{}, batchOf(values(t, "binary", `["aGk=", "aG8="]`, "")))
		require.NoError(t, err)
		text, err := json.Marshal(written)
		require.NoError(t, err)
		var summary assetio.Summary
		require.NoError(t, json.Unmarshal(text, &summary))
		require.NoError(t, assetio.Verify(t.Context(), sources(t, dir, ".DS_Store"), summary))

		require.NoError(t, damage(dir+"/00000001"), name)
		requireKind(t, failure.MissingCoverage, assetio.Verify(t.Context(), dir, summary), dir)
	}
	requireKind(t, failure.Unsupported, assetio.Verify(t.Context(), t.TempDir(), assetio.Summary{Version: 2}), "format 2")
}

func TestBatchesShareABlockAndCancellingLeavesNothing(t *testing.T) {
	batch := batchOf(values(t, "binary", `["aGk="]`, ""))
	for _, layout := range layouts {
		ctx, cancel := context.WithCancel(t.Context())
		dir := filepath.Join(t.TempDir(), "attempt")
		w, err := assetio.NewWriter(ctx, dir, batch.Schema(), assetio.Options{Columns: []string{"a"}, Layout: layout, TargetBytes: 4})
		require.NoError(t, err)
		for range 3 {
			_, err = w.Rewrite(batch)
			require.NoError(t, err)
		}
		if layout == "blobs" {
			require.Equal(t, "hihi", contents(t, dir)["block-00000.bin"])
		}
		cancel()
		_, err = w.Rewrite(batch)
		require.ErrorIs(t, err, context.Canceled)
		w.Abort()
		require.NoDirExists(t, dir)
	}
}

// slowStore records the most sources that were being opened at once.
type slowStore struct {
	storage.Store
	now, peak *atomic.Int64
}

func (s slowStore) Open(ctx context.Context, key string, size int64) (storage.Reader, error) {
	now := s.now.Add(1)
	defer s.now.Add(-1)
	for peak := s.peak.Load(); now > peak && !s.peak.CompareAndSwap(peak, now); {
		peak = s.peak.Load()
	}
	time.Sleep(50 * time.Millisecond)
	return s.Store.Open(ctx, key, size)
}

func TestMaxInFlight(t *testing.T) {
	paths := values(t, "string", "["+strings.Repeat(`"$/f",`, 14)+`"$/f"]`, sources(t, t.TempDir(), "f"))
	for _, layout := range layouts {
		var now, peak atomic.Int64
		ctx := storage.WithWrapper(t.Context(), func(s storage.Store) storage.Store { return slowStore{s, &now, &peak} })
		_, _, err := write(t, ctx, t.TempDir(), assetio.Options{Layout: layout, MaxInFlight: 3}, batchOf(paths))
		require.NoError(t, err)
		require.EqualValues(t, 3, peak.Load(), layout)
	}
}

func TestLargeFileIsStreamed(t *testing.T) {
	in, data := t.TempDir(), bytes.Repeat([]byte("seven b"), 12<<20)
	require.NoError(t, os.WriteFile(in+"/f", data, 0o600))
	refs := values(t, refType, fmt.Sprintf(`[{"path": "$/f", "offset": 3, "size": %d}]`, len(data)-5), in)
	for _, layout := range layouts {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		out, _, err := write(t, t.Context(), t.TempDir(), assetio.Options{Layout: layout}, batchOf(refs))
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(len(data)/2))
		got, err := assetio.Read(t.Context(), arrowx.Pool, out.Column(1))
		require.NoError(t, err)
		require.True(t, bytes.Equal(data[3:len(data)-2], got.(*array.LargeBinary).Value(0)))
		got.Release()
	}
}

func TestFromS3ToS3UnderFaults(t *testing.T) {
	server := s3test.Start(t)
	proxy, bucket := server.Proxy(t, s3test.Flaky(2, 0.15)), server.Bucket(t)
	proxy.Setenv(t)
	in := sources(t, bucket+"/in", "one", "two #2", "three")
	paths := values(t, "list<string>", `[["$/one", "$/gone"], null, ["$/two %232", "$/three", "$/one"]]`, in)
	var stored arrow.Array
	for _, layout := range layouts {
		out, _, err := write(t, t.Context(), bucket+"/"+layout, assetio.Options{Layout: layout, Missing: "set_null"}, batchOf(paths))
		require.NoError(t, err)
		stored = out.Column(1)
		requireBytes(t, `[["one", null], null, ["two #2", "three", "one"]]`, stored)
	}
	require.Positive(t, proxy.Faults())
	require.Equal(t, map[string]string{"block-00000.bin": "onetwo #2threeone"}, contents(t, bucket+"/blobs"))

	proxy.SetRules()
	before := len(proxy.Requests(nil))
	requireBytes(t, `[["two #2", "three", "one"]]`, array.NewSlice(stored, 2, 3))
	require.Len(t, proxy.Requests(nil)[before:], 2, "the block's size, and one merged range")

	// Neither denied access nor a missing bucket makes an asset a missing one.
	lenient := assetio.Options{Missing: "set_null"}
	_, _, err := write(t, t.Context(), t.TempDir(), lenient, batchOf(values(t, "string", `["s3://no-such-bucket/f"]`, "")))
	requireKind(t, failure.Invalid, err, "bucket does not exist")
	proxy.SetRules(func(s3test.Request) s3test.Fault { return s3test.Deny })
	_, _, err = write(t, t.Context(), t.TempDir(), lenient, batchOf(paths))
	requireKind(t, storage.Denied, err, in)
}

func BenchmarkPackAndRead(b *testing.B) {
	const count, size = 2000, 50_000
	images := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	for range count {
		images.Append(make([]byte, size))
	}
	batch := batchOf(images.NewArray())
	for _, layout := range layouts {
		var stored arrow.RecordBatch
		dir := b.TempDir()
		b.Run("write-"+layout, func(b *testing.B) {
			b.SetBytes(count * size)
			for b.Loop() {
				var err error
				stored, _, err = write(b, b.Context(), dir, assetio.Options{Layout: layout}, batch)
				require.NoError(b, err)
			}
		})
		b.Run("read-"+layout, func(b *testing.B) {
			b.SetBytes(count * size)
			for b.Loop() {
				got, err := assetio.Read(b.Context(), arrowx.Pool, stored.Column(1))
				require.NoError(b, err)
				got.Release()
			}
		})
	}
}
