package render_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/mattn/go-runewidth"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/commands/render"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// rowsOf streams JSON rows, whose columns are spelled as the fields of a struct.
func rowsOf(t *testing.T, columns, rows string) array.RecordReader {
	fields, err := arrowx.ParseType("struct<" + columns + ">")
	require.NoError(t, err)
	schema := arrow.NewSchema(fields.(*arrow.StructType).Fields(), nil)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
	require.NoError(t, err)
	return arrowtest.Reader(t, schema, batch)
}

func table(t *testing.T, rows array.RecordReader, width int) string {
	var out strings.Builder
	require.NoError(t, render.Table(&out, rows, width))
	return out.String()
}

func TestJSONSpellings(t *testing.T) {
	for _, c := range [][3]string{
		{"uint64", "18446744073709551615", "18446744073709551615"},
		{"list<float32>", `[0.1, 2, 1e30, "NaN", "-Inf", null]`, `[0.1,2.0,1e+30,"NaN","-Infinity",null]`},
		{"decimal128(5, 3)", `"-0.05"`, `"-0.050"`},
		{"string", `"a\"\\\n\u001b\u009b\u202e<é"`, `"a\"\\\n\u001b\u009b\u202e<é"`},
		{"binary", `"/wA="`, `"/wA="`},
		{"date32", `"1969-12-31"`, `"1969-12-31"`},
		{"time64[us]", `"01:02:03.5"`, `"01:02:03.5"`},
		{"timestamp[ns]", "-1", `"1969-12-31T23:59:59.999999999"`},
		{"timestamp[s, Asia/Tokyo]", "0", `"1970-01-01T00:00:00Z"`},
		{"timestamp[s]", "999999999999999", "999999999999999"},
		{"map<string, int8>", `[{"key": "a", "value": 1}]`, `[{"key":"a","value":1}]`},
		{"dictionary<int8, string>", `"a"`, `"a"`},
	} {
		var out strings.Builder
		require.NoError(t, render.JSONLines(&out, rowsOf(t, "v: "+c[0], `[{"v": `+c[1]+`}, {"v": null}]`)))
		require.Equal(t, `{"v":`+c[2]+"}\n"+`{"v":null}`+"\n", out.String())
	}
}

const compareScript = `
import base64, decimal, glob, json, math, sys
import numpy as np, pyarrow as pa

T = pa.types
def check(scalar, got):
    kind = scalar.type
    if T.is_dictionary(kind) and scalar.is_valid:
        return check(scalar.value, got)
    if not scalar.is_valid:
        assert got is None
    elif T.is_struct(kind):
        assert list(got) == [field.name for field in kind]
        for field in kind:
            check(scalar[field.name], got[field.name])
    elif T.is_nested(kind):
        for item, value in zip(scalar.values, got, strict=True):
            check(item, value)
    elif T.is_floating(kind):
        width = np.dtype(f"float{kind.bit_width}").type
        want, have = width(scalar.as_py()), width(float(got))
        assert want.tobytes() == have.tobytes() or math.isnan(want) and got == "NaN", (want, got)
    elif T.is_decimal(kind):
        assert decimal.Decimal(got) == scalar.as_py()
    elif T.is_temporal(kind) and isinstance(got, str):
        unit = "D" if T.is_date32(kind) else "ms" if T.is_date64(kind) else kind.unit
        text = ("1970-01-01T" if T.is_time(kind) else "") + got.removesuffix("Z")
        assert np.datetime64(text, unit).astype("int64") == scalar.value, (scalar.value, got)
    elif T.is_temporal(kind):
        assert got == scalar.value
    elif isinstance(scalar.as_py(), bytes):
        assert base64.b64decode(got) == scalar.as_py()
    else:
        assert got == scalar.as_py() and type(got) is type(scalar.as_py())

def refuse(word):
    raise ValueError(word + " is not JSON")

paths = glob.glob(sys.argv[1] + "/*.arrows")
for path in paths:
    table = pa.ipc.open_stream(path).read_all()
    with open(path + ".jsonl", encoding="utf-8") as file:
        rows = [json.loads(line, parse_constant=refuse) for line in file]
    for name in table.column_names:
        for scalar, row in zip(table[name], rows, strict=True):
            check(scalar, row[name])
print(len(paths), end="")
`

// pyarrow finds the same values in the IPC stream as Python's json does in the lines.
func TestStreamsAreExact(t *testing.T) {
	const count = 120
	folder := t.TempDir()
	for seed := range uint64(count) {
		rng := rand.New(rand.NewPCG(seed, 5))
		schema := arrowtest.RandomSchema(rng, "2.2")
		batches := []arrow.RecordBatch{arrowtest.RandomBatch(rng, schema, rng.IntN(12)), arrowtest.RandomBatch(rng, schema, rng.IntN(12))}
		path := filepath.Join(folder, fmt.Sprint(seed, ".arrows"))
		for name, write := range map[string]func(io.Writer, array.RecordReader) error{path: render.Arrow, path + ".jsonl": render.JSONLines} {
			var out bytes.Buffer
			require.NoError(t, write(&out, arrowtest.Reader(t, schema, batches...)))
			require.NoError(t, os.WriteFile(name, out.Bytes(), 0o600))
		}
		arrowtest.RequireSame(t, arrowtest.Table(schema, batches...), arrowtest.ReadIPC(t, path))
	}
	require.Equal(t, fmt.Sprint(count), oracle.Python(t, compareScript, folder))
}

func TestTable(t *testing.T) {
	sample := func() array.RecordReader {
		return rowsOf(t, "id: int64, text: string, vector: fixed_size_list<float32, 768>, image: binary, at: timestamp[s]", fmt.Sprintf(`[
			{"id": 1, "text": "語\n\u001b[31m and then a good deal more", "vector": [%s 1], "image": "%s", "at": 0},
			{"id": 1000, "text": "short", "image": "/wA="}]`, strings.Repeat("0.123456, ", 767), strings.Repeat("AAAA", 1000)))
	}
	require.Equal(t, `  id  text                                      vector                                    image                                     at
----  ----------------------------------------  ----------------------------------------  ----------------------------------------  -------------------
   1  語\n\u001b[31m and then a good deal more  [0.1235, 0.1235, 0.1235, …] (768)         0x000000000000000000000000000000… 3.0 kB  1970-01-01T00:00:00
1000  short                                     null                                      0xff00                                    null
`, table(t, sample(), 0))
	require.Equal(t, `  id  text                vector              image
----  ------------------  ------------------  ------------------
   1  語\n\u001b[31m an…  [0.1235, …] (768)   0x00000000… 3.0 kB
1000  short               null                0xff00
1 more (see --columns): at
`, table(t, sample(), 65))
	require.Equal(t, "a\n-\n", table(t, rowsOf(t, "a: int8", "[]"), 80))
}

func TestTableNeverCutsANumber(t *testing.T) {
	text := table(t, rowsOf(t, "n: int64", "["+strings.Repeat(`{"n": 1}, `, 1000)+`{"n": 1234567890123}]`), 80)
	require.True(t, strings.HasSuffix(text, "1\n            n\n-------------\n1234567890123\n"), text[len(text)-80:])
}

func TestTableFitsAnyData(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 6))
		schema, width := arrowtest.RandomSchema(rng, "2.2"), 80+rng.IntN(60)
		text := table(t, arrowtest.Reader(t, schema, arrowtest.RandomBatch(rng, schema, 10)), width)
		for _, line := range strings.Split(text, "\n") {
			require.LessOrEqual(t, runewidth.StringWidth(line), width, "seed %d: %s", seed, line)
			require.False(t, strings.ContainsFunc(line, unicode.IsControl), "seed %d: %q", seed, line)
		}
	}
}

type failingReader struct{ array.RecordReader }

func (failingReader) Err() error { return io.ErrUnexpectedEOF }

type failingWriter struct{}

var errFull = errors.New("the disk is full")

func (failingWriter) Write([]byte) (int, error) { return 0, errFull }

func TestErrorsArePassedOn(t *testing.T) {
	asTable := func(out io.Writer, rows array.RecordReader) error { return render.Table(out, rows, 0) }
	for _, write := range []func(io.Writer, array.RecordReader) error{render.Arrow, render.JSONLines, asTable} {
		require.ErrorIs(t, write(io.Discard, failingReader{rowsOf(t, "a: int8", `[{"a": 1}]`)}), io.ErrUnexpectedEOF)
		require.ErrorIs(t, write(failingWriter{}, rowsOf(t, "a: int8", `[{"a": 1}]`)), errFull)
	}
}

func TestFoldedShowsEveryColumn(t *testing.T) {
	rows := rowsOf(t, "first: int64, second: int64, third: string", `[{"first": 1, "second": 2, "third": "a\u001b"}]`)
	require.True(t, rows.Next())
	var out strings.Builder
	require.NoError(t, render.Folded(&out, rows.RecordBatch(), 15))
	require.Equal(t, "first  second\n-----  ------\n    1       2\n\nthird\n-------\na\\u001b\n", out.String())
}
