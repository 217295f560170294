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
		"a,b\n1,2\n3\n":             "line 3: the row has 1 cells",
		"a,b\n\"x\ny\",2\n3,4,5\n":  `line 4: cell 3 holds "5"`,
		"Sales report\na,b\n1,2\n":  "line 2: cell 2",
		"Sales report,\na,b\n1,2\n": "no title above it",
		"a,b\n1,2\na,b\n3,4\n":      "line 3: the header appears again",
		"a,b\n1,\"2\n3,4\n":         "line 2: extraneous or missing",
		"a\n5\n\"1,234.5\"\n":       `column "a": "1,234.5" among plain numbers`,
		"a;b\n0,5;x\n1.234,5;x\n":   "thousands separators",
		"a,b\n1,caf\xe9\n":          "line 2: the text is not UTF-8",
		"id,n\n1,2\nTotal,2\n":      "row of totals",
		"a,b\n,\n1,2\n,\n,\n":       "line 4: the file ends in 2 lines of only delimiters",
		"1,x\n2,y\n":                "line 1 looks like data",
		"a;b\n1.234;x\n":            "may separate thousands",
		"PK\x03\x04rest":            "spreadsheet",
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
