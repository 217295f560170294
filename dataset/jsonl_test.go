package dataset_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func idLines(first, end int64) string {
	var lines strings.Builder
	for _, id := range sequence(first, end) {
		fmt.Fprintf(&lines, "{\"id\":%d}\n", id)
	}
	return lines.String()
}

func gzipped(t testing.TB, text string) string {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, err := writer.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return buffer.String()
}

func zstded(t testing.TB, text string) string {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	return string(encoder.EncodeAll([]byte(text), nil))
}

func utf16(t testing.TB, text string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestJSONLMatchesPyarrow(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import json, random, sys, pyarrow as pa, pyarrow.json
random.seed(1)
def text(): return "".join(random.choices('ab "\\/\n\t\x01é語😀', k=random.randrange(6)))
def maybe(value): return None if random.random() < 0.2 else value
with open(sys.argv[1] + "/a.jsonl", "w", encoding="utf-8") as out:
    for i in range(500):
        row = {"id": i, "s": maybe(text()), "f": maybe(random.choice([1, -2.5e-7, 1e300, float("inf"), random.random()])), "b": maybe(i % 2 == 0),
               "l": maybe([maybe({"x": maybe(i), "y": [text()]}) for _ in range(i % 3)]), "o": maybe({"k" + str(i % 2): {"n": i}}), "none": None}
        items = list(row.items())
        if i:
            random.shuffle(items)
        print(json.dumps(dict(items[: 7 - i % 2]), ensure_ascii=i % 2 == 0), file=out)
table = pyarrow.json.read_json(sys.argv[1] + "/a.jsonl")
with pa.ipc.new_file(sys.argv[1] + "/want", table.schema) as writer:
    writer.write_table(table)
`, dir)
	job{uri: filepath.Join(dir, "a.jsonl"), shard: dataset.ShardOptions{NumShards: 7}}.gives(t, arrowtest.ReadIPC(t, filepath.Join(dir, "want")))
}

func TestJSONLAsPeopleSaveIt(t *testing.T) {
	const clean = "{\"id\":1,\"s\":\"é\"}\n{\"id\":2,\"s\":\"b\"}\n"
	first, second, _ := strings.Cut(clean, "\n")
	for name, content := range map[string]string{
		"crlf":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr":               strings.ReplaceAll(clean, "\n", "\r"),
		"no last line end": strings.TrimSpace(clean),
		"blank lines":      "\n \n" + strings.ReplaceAll(clean, "\n", "\n\t\n"),
		"byte order marks": "\ufeff" + first + "\n\ufeff" + second,
		"utf-16":           utf16(t, clean),
		"gzip members":     gzipped(t, first+"\n") + gzipped(t, second),
		"zstd frames":      zstded(t, first+"\n") + zstded(t, second),
	} {
		t.Run(name, func(t *testing.T) {
			job{uri: writeFiles(t, "a.jsonl", content), shard: dataset.ShardOptions{NumShards: 2}}.
				gives(t, tableOf(t, "id: int64, s: string", `[{"id":1,"s":"é"},{"id":2,"s":"b"}]`))
		})
	}
}

func TestJSONLTypesUnifyAcrossFiles(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", `{"n":1,"h":1,"l":[],"o":{"x":null}}`, "b.jsonl", `{"n":0.5,"h":18446744073709551615,"l":["a"],"o":{"y":true,"x":2},"day":"2025-01-01"}`)
	job{uri: dir}.gives(t, tableOf(t, "n: float64, h: uint64, l: list<string>, o: struct<x: int64, y: bool>, day: string",
		`[{"n":1,"h":1,"l":[],"o":{}},{"n":0.5,"h":18446744073709551615,"l":["a"],"o":{"y":true,"x":2},"day":"2025-01-01"}]`))
	job{uri: writeFiles(t, "a.jsonl", `{"n":1}`, "b.jsonl", `{"n":["x"]}`)}.fails(t, failure.BadInput, "a.jsonl", "b.jsonl", `"n"`, "as string in types")
}

func TestJSONLDeclaredTypes(t *testing.T) {
	const fields = "i: int8, big: int64, d: decimal128(6, 2), day: date32, at: timestamp[ms, UTC], v: fixed_size_list<float32, 2>, " +
		"m: map<string, int32>, tag: dictionary<int32, string>, text: large_string, l: large_list<int8>"
	dir := writeFiles(t, "a.jsonl", `{"i":3.0,"big":"9007199254740993","d":1.5,"day":"2025-01-31","at":"2025-01-31T01:00:00.25+01:00",`+
		`"v":[0.1,2],"m":{"a":1},"tag":"x","text":"t","l":[1]}`+"\n{}")
	job{uri: dir, open: dataset.Options{Schema: schemaOf(t, fields)}}.gives(t, tableOf(t, fields,
		`[{"i":3,"big":9007199254740993,"d":"1.50","day":"2025-01-31","at":"2025-01-31T00:00:00.25Z","v":[0.1,2],"m":[{"key":"a","value":1}],"tag":"x","text":"t","l":[1]},{}]`))
}

func TestJSONLRowThatDoesNotFit(t *testing.T) {
	schema := arrow.NewSchema(append(schemaOf(t, "s: string, f: float64, b: bool, o: struct<x: int8>, v: fixed_size_list<int8, 2>").Fields(),
		arrow.Field{Name: "id", Type: arrow.PrimitiveTypes.Int32}), nil)
	for line, phrase := range map[string]string{
		`{"id":1.5}`:                    `"1.5" does not fit the type int32`,
		`{"id":3000000000}`:             "does not fit",
		`{"id":true}`:                   "does not fit",
		`{"id":[1]}`:                    "does not fit",
		`{"id":null}`:                   "not to be nullable",
		`{}`:                            "not to be nullable",
		`{"id":1,"b":"true"}`:           `"b": the string "true"`,
		`{"id":1,"f":9007199254740993}`: "does not fit the type float64",
		`{"id":1,"f":1e999}`:            "does not fit",
		`{"id":1,"extra":1}`:            `key "extra" is not in the declared schema`,
		`{"id":1,"o":{"y":1}}`:          `key "y" is not in the type of "o"`,
		`{"id":1,"o":{"x":999}}`:        `"o.x"`,
		`{"id":1,"v":[1]}`:              `"v" has 1 values`,
		`{"id":1,"id":2}`:               "appears twice",
		`{"id":1,"s":"\x"}`:             "escape",
		"{\"id\":1,\"s\":\"\xe9\"}":     "not UTF-8",
		`{"id":1,}`:                     "invalid JSON",
		`{"id":01}`:                     "invalid JSON",
		`{"id":1} x`:                    "invalid JSON",
		`{"id":1,"s":"a\`:               "cut short",
		`{`:                             "cut short",
		`7`:                             "expected an object",
		"{\"id\":1\n{\"id\":2}":         "the object that begins here goes on, and 1 line later",
	} {
		t.Run(line, func(t *testing.T) {
			job{uri: writeFiles(t, "a.jsonl", "{\"id\":0}\n\n"+line+"\n"), open: dataset.Options{Schema: schema}, shard: dataset.ShardOptions{NumShards: 2}}.
				fails(t, failure.BadInput, "a.jsonl: line 3: ", phrase)
		})
	}
	job{uri: writeFiles(t, "a.jsonl", `{"a":`+strings.Repeat("[", 1000))}.fails(t, failure.BadInput, "line 1", "nested deeper")
}

func TestJSONLAfterTheSample(t *testing.T) {
	const rows = 90_000 // more than a mebibyte
	lines := idLines(0, rows)
	for line, phrase := range map[string]string{`{"id":0.5}`: "declare a schema", `{"id":"7"}`: "declare a schema", `{"id":1,"late":1}`: `key "late"`} {
		for _, content := range []string{lines + line, gzipped(t, lines+line)} {
			job{uri: writeFiles(t, "a.jsonl", content), shard: dataset.ShardOptions{NumShards: 3}}.fails(t, failure.BadInput, "a.jsonl: line 90001: ", phrase)
		}
	}
}

func TestJSONLColumnsThatAreNotReadCannotFail(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", "{\"id\":1,\"x\":1}\n{\"id\":2,\"x\":{\"y\":\"}\"}}\n")
	job{uri: dir}.fails(t, failure.BadInput, "line 2", `"x" is an object here but a number`)
	job{uri: dir, scan: columns("id")}.gives(t, tableOf(t, "id: int64", `[{"id":1},{"id":2}]`))
}

func TestJSONLSplitsAnywhere(t *testing.T) {
	long := `{"id":20,"pad":"` + strings.Repeat("x", 200_000) + "\"}\r\n"
	for _, content := range []string{idLines(0, 40), idLines(0, 20) + long + strings.TrimSpace(idLines(21, 40))} {
		j := job{uri: writeFiles(t, "a.jsonl", content)}
		for j.shard.NumShards = 1; j.shard.NumShards <= 40; j.shard.NumShards++ {
			plan := j.plan(t)
			require.Len(t, plan.Shards, j.shard.NumShards)
			require.Equal(t, sequence(0, 40), idsOf(j.read(t, plan)))
		}
	}
}

func TestJSONThatIsNotLines(t *testing.T) {
	const pretty = "{\n  \"id\": 1,\n  \"o\": {\"x\": [\n1]}\n}"
	for name, content := range map[string]string{
		"array":         `[{"id":1,"o":{"x":[1]}},{"id":2}]`,
		"pretty array":  "\ufeff[\r\n" + pretty + "\n,\n{\"id\":2}\n]\n",
		"pretty":        pretty + "\n{\"id\":\n2}",
		"joined arrays": "[" + pretty + "][]\n[{\"id\":2}]",
		"gzip":          gzipped(t, "["+pretty+`,{"id":2}]`),
	} {
		t.Run(name, func(t *testing.T) {
			job{uri: writeFiles(t, "a.json", content), shard: dataset.ShardOptions{NumShards: 2}}.
				gives(t, tableOf(t, "id: int64, o: struct<x: list<int64>>", `[{"id":1,"o":{"x":[1]}},{"id":2}]`))
		})
	}
	for content, phrase := range map[string]string{
		`[{"id":1},{"id":2}`:    "cut short",
		`[{"id":1},]`:           "expected an object",
		`[{"id":1}{"id":2}]`:    "expected a comma or ]",
		`[1,2]`:                 "expected an object",
		`[{"id":1},{"id":tru}]`: "line 1: object 2: invalid JSON",
	} {
		job{uri: writeFiles(t, "a.json", content)}.fails(t, failure.BadInput, "a.json: line 1: ", phrase)
	}
}

// The one line is cut at commas, of which many are in strings, after escapes and in values that are kept as text.
func TestJSONArrayOnOneLongLine(t *testing.T) {
	var rows, want []string
	for id := range 4000 {
		text, raw := strings.Repeat(`é,\\\",`, id%90), `{"k":[`+strings.Repeat(`",",`, id%50)+`1]}`
		rows = append(rows, fmt.Sprintf(`{"id":%d,"s":"%s","raw":%s}`, id, text, raw))
		want = append(want, fmt.Sprintf(`{"id":%d,"s":"%s","raw":%q}`, id, text, raw))
	}
	job{uri: writeFiles(t, "a.json", "["+strings.Join(rows, ",")+"]"), open: dataset.Options{Types: schemaOf(t, "raw: string").Fields()}}.
		gives(t, tableOf(t, "id: int64, s: string, raw: string", "["+strings.Join(want, ",")+"]"))
}

func TestDeclaredStringTakesAnyJSON(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", `{"v":"a"}{"v":1.50}{"v":true}{"v":null}{"v":[1, {}]}`+"{\"v\":{\n\"a\":\"\\ud83d\"}}")
	want := tableOf(t, "v: string", `[{"v":"a"},{"v":"1.50"},{"v":"true"},{},{"v":"[1, {}]"},{"v":"{\n\"a\":\"\\ud83d\"}"}]`)
	for _, options := range []dataset.Options{{Schema: want.Schema()}, {Types: want.Schema().Fields()}} {
		job{uri: dir, open: options}.gives(t, want)
		job{uri: dir, open: options}.warns(t, "")
	}
}

func TestHalfASurrogatePair(t *testing.T) {
	j := job{uri: writeFiles(t, "a.jsonl", `{"s":"\ud83d\ude00"}`+"\n"+`{"s":"\ud83d\u0041\ude00 \ud83d\ud83d\ude00"}`)}
	j.gives(t, tableOf(t, "s: string", `[{"s":"😀"},{"s":"\ufffdA\ufffd \ufffd😀"}]`))
	j.warns(t, `a.jsonl: line 2: \ud83d is half of a surrogate pair`)
}

func TestKeysThatAreDataAreRefused(t *testing.T) {
	lines := func(pattern string, first, end int) string {
		var text strings.Builder
		for i := first; i < end; i++ {
			fmt.Fprintf(&text, pattern+"\n", i)
		}
		return text.String()
	}
	const nested = `{"id":1,"m":{"u%d":1}}`
	j := job{uri: writeFiles(t, "a.jsonl", lines(nested, 0, 10_000))}
	j.fails(t, failure.BadInput, "more than 8000 different keys", `in "m"`, `"map<string, int64>"`)
	j.open.Types = schemaOf(t, "m: map<string, int64>").Fields()
	require.EqualValues(t, 10_000, j.stream(t).NumRows())

	job{uri: writeFiles(t, "a.jsonl", lines(nested, 0, 1001))}.warns(t, `"m" has 1001 different keys`)
	job{uri: writeFiles(t, "a.jsonl", lines(nested, 0, 5000), "b.jsonl", lines(nested, 5000, 10_000))}.fails(t, failure.BadInput, "b.jsonl, with the files before it")
	j = job{uri: writeFiles(t, "a.jsonl", lines(`{"id":1,"u%d":1}`, 0, 10_000))}
	j.fails(t, failure.BadInput, "list the columns to read")
	j.scan = columns("id")
	require.EqualValues(t, 10_000, j.stream(t).NumRows())
}
