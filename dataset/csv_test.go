package dataset_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func csvJob(t *testing.T, content string) job { return job{uri: writeFiles(t, "a.csv", content)} }

func TestCSVFromPyarrow(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import datetime as dt, sys, pyarrow as pa, pyarrow.csv
at = dt.datetime(2025, 1, 31, 23, 59, 1, 250)
table = pa.table({"i": [-1, None, 2**62], "f": [0.1, float("inf"), None], "b": [True, None, False], "s": ['a,"b"\nc', "", "NA"],
                  "day": [at.date(), None, dt.date(1, 1, 1)], "at": [at, None, at], "utc": pa.array([at, at, None], pa.timestamp("us", "UTC"))})
pyarrow.csv.write_csv(table, sys.argv[1] + "/a.csv")
with pa.ipc.new_file(sys.argv[1] + "/want", table.schema) as writer:
    writer.write_table(table)
`, dir)
	job{uri: filepath.Join(dir, "a.csv")}.gives(t, arrowtest.ReadIPC(t, filepath.Join(dir, "want")))
}

func TestCSVAsPeopleSaveIt(t *testing.T) {
	const clean = "id,name,price\n1,é,1.5\n2,b,\n"
	for name, content := range map[string]string{
		"crlf":                    strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr":                      strings.ReplaceAll(clean, "\n", "\r"),
		"spaces after delimiters": "id, name, price\n1, \"é\", 1.5\n2, b, \n",
		"byte order mark":         "\ufeff" + clean,
		"utf-16 with tabs":        utf16(t, strings.ReplaceAll(clean, ",", "\t")),
		"pipes":                   strings.ReplaceAll(clean, ",", "|"),
		"semicolons":              strings.ReplaceAll(clean, ",", ";"),
		"decimal commas":          "id;name;price\n1;é;1,5\n2;b;\n",
		"sep line":                "sep=;\r\n" + strings.ReplaceAll(clean, ",", ";"),
		"blank lines":             "\n,,\n" + strings.ReplaceAll(clean, "\n", "\n \n"),
		"trailing delimiters":     strings.ReplaceAll(clean, "\n", ",,\n"),
		"quotes and spaces":       "\"id\", name ,price\n\"1\",\"é\", 1.5 \n2,b,NA",
		"gzip":                    gzipped(t, "\ufeff"+clean),
		"zstd":                    zstded(t, clean),
	} {
		t.Run(name, func(t *testing.T) {
			csvJob(t, content).gives(t, tableOf(t, "id: int64, name: string, price: float64", `[{"id":1,"name":"é","price":1.5},{"id":2,"name":"b"}]`))
		})
	}
}

func TestCSVInference(t *testing.T) {
	for cells, want := range map[string]string{
		"1|NA|2":                         "int64",
		"1|2.5|1e3|nan":                  "float64",
		"1|18446744073709551615":         "uint64",
		"-1|18446744073709551615":        "string",
		"123456789012345678901234":       "string",
		"9007199254740993|0.5":           "string",
		"8|007":                          "string",
		"+4912345":                       "string",
		"123 456 789|1 234":              "string",
		"0x10|1_000":                     "string",
		"TRUE|false":                     "bool",
		"true|1":                         "string",
		"NA|":                            "string",
		"|":                              "string",
		"01/02/2024":                     "string",
		"yes|no":                         "string",
		"2025-01-01T10":                  "string",
		"2025-01-01 10:00:00 UTC":        "string",
		"2025-01-01 10:00:00 +01:00":     "string",
		"2025-01-01 10:00:00+01:00:30":   "string",
		"2025-01-01 10:00:00.1234567891": "string",
		"2025-02-30":                     "string",
		"2025-01-01|2025-01-01 10:30":    "timestamp[us]",
		"2025-01-01T10:00:00.123456789Z": "timestamp[ns, UTC]",
		"2025-01-01T10:00:00Z|2025-01-01T10:00:00": "string",
	} {
		table := csvJob(t, "k,v\nk,"+strings.ReplaceAll(cells, "|", "\nk,")).stream(t)
		require.Equal(t, "k: string, v: "+want, spell(table.Schema()), cells)
	}
}

func TestCSVFilesMatchColumnsByName(t *testing.T) {
	job{uri: writeFiles(t, "a.csv", "id,v,code\n1,2,3\n", "b.csv", "code;v;new\n03;2.5;x\n")}.
		gives(t, tableOf(t, "id: int64, v: float64, code: string, new: string", `[{"id":1,"v":2,"code":"3"},{"v":2.5,"code":"03","new":"x"}]`))
}

func TestCSVFromPandas(t *testing.T) {
	csvJob(t, ",0,1\n0,5,6\n1,,\n").gives(t, tableOf(t, `column0: int64, "0": int64, "1": int64`, `[{"column0":0,"0":5,"1":6},{"column0":1}]`))
}

func TestCSVRowsOfNulls(t *testing.T) {
	const fields = "a: int64, b: int64"
	csvJob(t, "a,b\n,\n,\n1,2\n,\n").gives(t, tableOf(t, fields, `[{},{},{"a":1,"b":2},{}]`))
	j := csvJob(t, "a,b\n1,2\n,\n,\n")
	j.open.Schema = schemaOf(t, fields)
	j.gives(t, tableOf(t, fields, `[{"a":1,"b":2},{},{}]`))
}

func TestCSVDeclaredTypes(t *testing.T) {
	const fields = "zip: int32, n: string, d: decimal128(5, 2), b: bool, t: time32[ms], v: fixed_size_list<float32, 2>, absent: int8"
	j := csvJob(t, "n,zip,d,b,t,v\n1,007,-1.5,1,10:30:00.5,\"[1, 2]\"\n,,,,,\n")
	j.open.Schema = schemaOf(t, fields)
	j.gives(t, tableOf(t, fields, `[{"zip":7,"n":"1","d":"-1.50","b":true,"t":"10:30:00.500","v":[1,2]},{"n":""}]`))
}

func TestCSVThatIsAmbiguousOrBroken(t *testing.T) {
	for content, phrase := range map[string]string{
		"a,b\n1,2\n3\n":                       "line 3: the row has 1 cells",
		"a,b\n\"x\ny\",2\n3,4,5\n":            `line 4: cell 3 holds "5"`,
		"name\nSmith, John\nDoe, Jane\n":      "line 2: cell 2",
		"Sales report,\na,b\nx,y\n":           "csv: {skip_rows: N}",
		"price\n0,1\n2,5\n":                   "line 2: cell 2",
		"a,,c\n1,2,3\n":                       "csv: {header: true} names it column1",
		"a\tb\n\"Hi\" she said\t1\n":          "csv: {quote: none}",
		"a,b\n1, \"x\"\n":                     "line 2: a space precedes the quote",
		"a\n\"x\\\\y\"\n\"say \\\"hi\\\"\"\n": `line 3: here a backslash escapes a quote`,
		"Ann,1990,1995\nBob,1985,2019\n":      "csv: {header: false}",
		"Ann,2019,1900\nBob,5,7\n":            "csv: {header: true}",
		"a,b\n1,2\na,b\n3,4\n":                "line 3: the header appears again",
		"a,b\n1,\"2\n3,4\n":                   "line 2: a quote is never closed",
		"a\n5\n\"1,234.5\"\n":                 `column "a": "1,234.5" among plain numbers`,
		"a;b\n0,5;x\n1.234,5;x\n":             "thousands separators",
		"a,b\n1,caf\xe9\n":                    "line 2: the text is not UTF-8: name its character set, as in encoding:",
		"id,n\n1,2\nTotal,2\n":                "row of totals",
		"a,b\n,\n1,2\n,\n,\n":                 "line 4: the file ends in 2 lines of only delimiters",
		"1,x\n2,y\n":                          "line 1 looks like data",
		"a;b\n1.234;x\n":                      "may separate thousands",
		"PK\x03\x04rest":                      "spreadsheet",
	} {
		t.Run(content, func(t *testing.T) { csvJob(t, content).fails(t, failure.BadInput, "a.csv: ", phrase) })
	}
}

func TestCSVThatDoesNotFitItsDeclaredSchema(t *testing.T) {
	for content, phrase := range map[string]string{
		"a,day\n1,01/02/2024\n": `line 2: "day": "01/02/2024" does not fit the type date32 (write YYYY-MM-DD)`,
		"a\n1\n\"1,234\"\n":     `line 3: "a": "1,234"`,
		"a,b\n1,2\n":            `line 1: column "b" is not in the declared schema`,
		"1,2025-01-01\n":        "names no column of the declared schema",
	} {
		j := csvJob(t, content)
		j.open.Schema = schemaOf(t, "a: int64, day: date32")
		j.fails(t, failure.BadInput, "a.csv: ", phrase)
	}
}

func TestCSVAfterTheSample(t *testing.T) {
	rows := "id,pad\n" + strings.Repeat("1,"+strings.Repeat("x", 1000)+"\n", 1100)
	for _, cell := range []string{"x", "1.5", "007"} {
		j := csvJob(t, rows+cell+",x\n")
		j.fails(t, failure.BadInput, "a.csv: line 1102: ", cell, "declare a schema")
		j.scan = dataset.ScanOptions{MaxRows: 1100}
		require.EqualValues(t, 1100, j.read(t, j.plan(t)).NumRows())
	}
}

func TestCSVThatIsUnusualButUnambiguous(t *testing.T) {
	for name, c := range map[string]struct{ content, fields, rows, warning string }{
		"inches":           {"size 1\",n\na 12\" pipe,1\n5'3\",2\n", `"size 1\"": string, n: int64`, `[{"size 1\"":"a 12\" pipe","n":1},{"size 1\"":"5'3\"","n":2}]`, ""},
		"spark":            {`s,n` + "\n" + `C:\\x,0` + "\n" + `"12\"",1` + "\n" + `"say \"a,b\" \\",2`, "s: string, n: int64", `[{"s":"C:\\\\x","n":0},{"s":"12\"","n":1},{"s":"say \"a,b\" \\","n":2}]`, ""},
		"spark, one field": {"s,n\n" + `"a\",b",1`, "s: string, n: int64", `[{"s":"a\",b","n":1}]`, ""},
		"a folder's name":  {"s,t\n" + `"C:\",12" pipe`, "s: string, t: string", `[{"s":"C:\\","t":"12\" pipe"}]`, ""},
		"years":            {"country,2019,2020\nUS,1.5,7\n", `country: string, "2019": float64, "2020": int64`, `[{"country":"US","2019":1.5,"2020":7}]`, ""},
		"repeated names":   {"a,a,a_1,a\n1,2,3,4\n", "a: int64, a_2: int64, a_1: int64, a_3: int64", `[{"a":1,"a_2":2,"a_1":3,"a_3":4}]`, `is read as "a_2"`},
		"title":            {"Sales report\na,b\nx,2\n", "a: string, b: int64", `[{"a":"x","b":2}]`, "line 2: this is taken for the header"},
		"padded titles":    {"Sales, net;\r\nQ1;\r\n;\r\na;b\r\nx;2\r\n", "a: string, b: int64", `[{"a":"x","b":2}]`, "skip_rows"},
		"one column":       {"n\n1\n\n\n2\n\n", "n: int64", `[{"n":1},{},{},{"n":2}]`, ""},
		"one text column":  {"s\r\nx\r\n\r\n\"\"\r\n", "s: string", `[{"s":"x"},{},{"s":""}]`, ""},
		"a stray error":    {"a,v\nx,1.5\nx,#DIV/0!\n", "a: string, v: string", `[{"a":"x","v":"1.5"},{"a":"x","v":"#DIV/0!"}]`, `line 3: "#DIV/0!" makes text of column "v"`},
		"a stray word":     {"v\n2026-01-01\ntbd\n2026-01-02\n", "v: string", `[{"v":"2026-01-01"},{"v":"tbd"},{"v":"2026-01-02"}]`, `"tbd" makes text`},
		"codes":            {"v\n1\n2\n007\n", "v: string", `[{"v":"1"},{"v":"2"},{"v":"007"}]`, ""},
		"a quote in a TSV": {"a\tb\nx\t\"1\ny\t2\"\n", "a: string, b: string", `[{"a":"x","b":"1\ny\t2"}]`, "line 2: a cell begins with a quote and so goes on to line 3"},
	} {
		t.Run(name, func(t *testing.T) {
			j := csvJob(t, c.content)
			j.gives(t, tableOf(t, c.fields, c.rows))
			j.warns(t, c.warning)
		})
	}
}

func TestCSVOptions(t *testing.T) {
	const fields = "a: string, b: int64"
	for name, c := range map[string]struct {
		content      string
		options      dataset.CSVOptions
		fields, rows string
	}{
		"delimiter":      {"a::b\nx,y::1\n", dataset.CSVOptions{Delimiter: "::"}, fields, `[{"a":"x,y","b":1}]`},
		"spelled tab":    {"a\tb\nx,y\t1\n", dataset.CSVOptions{Delimiter: `\t`}, fields, `[{"a":"x,y","b":1}]`},
		"no quote":       {"a\tb\n\"x\t1\ny\"\t2\n", dataset.CSVOptions{Quote: "none"}, fields, `[{"a":"\"x","b":1},{"a":"y\"","b":2}]`},
		"quotes in TSV":  {"a\tb\n\"x\ny\"\t2\n", dataset.CSVOptions{Quote: `"`}, fields, `[{"a":"x\ny","b":2}]`},
		"another quote":  {"a,b\n'\"it''s,',1\n", dataset.CSVOptions{Quote: "'"}, fields, `[{"a":"\"it's,","b":1}]`},
		"escape":         {"a,b\n" + `"\\ \d \"",\N`, dataset.CSVOptions{Escape: `\`}, "a: string, b: string", `[{"a":"\\ \\d \"","b":"\\N"}]`},
		"escape alone":   {"a,b\nx\\,\\\\\\\ny,1\n", dataset.CSVOptions{Quote: "none", Escape: `\`}, fields, `[{"a":"x,\\\ny","b":1}]`},
		"no header":      {"\nx,1\ny,2\n", dataset.CSVOptions{Header: new(false)}, "column0: string, column1: int64", `[{"column0":"x","column1":1},{"column0":"y","column1":2}]`},
		"a header":       {"1,,3\n4,5,6\n", dataset.CSVOptions{Header: new(true)}, `"1": int64, column1: int64, "3": int64`, `[{"1":4,"column1":5,"3":6}]`},
		"skipped rows":   {"made,\"today\n\na;b\nx;1\n", dataset.CSVOptions{SkipRows: new(2)}, fields, `[{"a":"x","b":1}]`},
		"no title":       {"v\na;b\nx;1\n", dataset.CSVOptions{SkipRows: new(0)}, "v: string", `[{"v":"a;b"},{"v":"x;1"}]`},
		"words for null": {"a,b\nNA,#DIV/0!\n-,1\n,\n", dataset.CSVOptions{NullValues: []string{"-", "#DIV/0!"}}, fields, `[{"a":"NA"},{"b":1},{"a":""}]`},
		"no such words":  {"a,b\nNA,1\n", dataset.CSVOptions{NullValues: []string{}}, fields, `[{"a":"NA","b":1}]`},
	} {
		t.Run(name, func(t *testing.T) {
			j := csvJob(t, c.content)
			j.open.CSV = c.options
			j.gives(t, tableOf(t, c.fields, c.rows))
			j.warns(t, "")
		})
	}
}

func TestCSVWithoutAHeaderTakesTheSchemasNames(t *testing.T) {
	const fields = "a: string, day: int32, b: int64"
	j := job{uri: writeFiles(t, "day=1/a.csv", "x,2\n"), open: dataset.Options{Schema: schemaOf(t, fields), CSV: dataset.CSVOptions{Header: new(false)}}}
	j.gives(t, tableOf(t, fields, `[{"a":"x","day":1,"b":2}]`))
	j.uri = writeFiles(t, "a.csv", "x,2\n")
	j.fails(t, failure.BadInput, "line 1: the row has 2 cells", "has 3 columns")
}

func TestTextOptionsCountInKeysAndMustApply(t *testing.T) {
	j := csvJob(t, "a,b\n\"x\",y\n")
	plain := keysOf(j.plan(t))
	j.open.CSV.Quote = "none"
	require.NotEqual(t, plain, keysOf(j.plan(t)))
	j.open.CSV.Quote = "ab"
	j.fails(t, failure.Invalid, `quote is "ab"`)
	job{uri: writeFiles(t, "a.jsonl", "{}"), open: dataset.Options{CSV: dataset.CSVOptions{Quote: "none"}}}.fails(t, failure.Invalid, "csv is for CSV files")
	job{uri: writeFiles(t, "a.parquet", "x"), open: dataset.Options{Encoding: "latin1"}}.fails(t, failure.Invalid, "encoding is for CSV and JSON")
}

func TestEncoding(t *testing.T) {
	for name, c := range map[string][2]string{
		"windows-1252": {"caf\xe9 \x80", "café €"}, "Latin-1": {"\xfc", "ü"}, "cp437": {"\x81", "ü"}, "shift_jis": {"\x95\x5c", "表"}, "utf8": {"é", "é"},
	} {
		want := tableOf(t, "s: string", `[{"s":"`+c[1]+`"}]`)
		job{uri: writeFiles(t, "a.csv", "s\n"+c[0]), open: dataset.Options{Encoding: name}}.gives(t, want)
		job{uri: writeFiles(t, "a.jsonl.gz", gzipped(t, `{"s":"`+c[0]+`"}`)), open: dataset.Options{Encoding: name}}.gives(t, want)
	}
	job{uri: writeFiles(t, "a.csv", "s\n\xff\n"), open: dataset.Options{Encoding: "shift_jis"}}.fails(t, failure.BadInput, "line 2: the text is not shift_jis")
	job{uri: writeFiles(t, "a.csv", "s\n"), open: dataset.Options{Encoding: "ansi"}}.fails(t, failure.Invalid, "not a known character set")
}
