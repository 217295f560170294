package expr_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// The data has no NaN or negative zero, and overflows nothing: there we differ from Lance on purpose.
const lanceScript = `
import datetime, decimal, json, random, sys
import lance, pyarrow as pa

folder = sys.argv[1]
random.seed(1)
def column(kind, pool):
    return pa.array([None if random.random() < 0.15 else random.choice(pool) for _ in range(200)], kind)
words = ["", "a", "ab", "Ab", " ab ", "abc", "50%", "a_c", "a\\c", "é", "Éa", "Straße", "ΟΔΟΣ", "語", "it's", "a\nb"]
moments = [datetime.datetime(2025, 1, 1) + datetime.timedelta(hours=7 * h, milliseconds=h % 2) for h in range(-6, 7)]
table = pa.table({
    "id": pa.array(range(200), pa.int64()),
    "n": column(pa.int64(), range(-5, 6)),
    "m": column(pa.int32(), range(-5, 6)),
    "u": column(pa.uint64(), [0, 1, 3, 2**63, 2**64 - 1]),
    "f": column(pa.float32(), [-2.5, 0.0, 0.1, 0.5, 3.0]),
    "g": column(pa.float64(), [-2.5, 0.0, 0.1, 0.5, 3.0, 1e20, 1.5e-7]),
    "d": column(pa.decimal128(10, 2), [decimal.Decimal(d) for d in ["-1.25", "0.10", "0.75", "3.00"]]),
    "s": column(pa.string(), words),
    "t": column(pa.string(), words),
    "ok": column(pa.bool_(), [True, False]),
    "ts": column(pa.timestamp("us"), moments),
    "ny": column(pa.timestamp("ms", "America/New_York"), moments),
    "day": column(pa.date32(), [m.date() for m in moments]),
    "st": pa.StructArray.from_arrays([column(pa.int64(), range(4))], ["x"]),
    "tags": column(pa.list_(pa.string()), [[], ["a"], ["a", "b"], ["c", "b"]]),
    "My Col": column(pa.int64(), range(4)),
})
dataset = lance.write_dataset(table, folder + "/data.lance", data_storage_version="2.1")
with open(folder + "/questions.json") as file:
    filters, projections = json.load(file)
computed = dataset.to_table(columns={f"c{i}": sql for i, sql in enumerate(projections)})
for name, content in [("data", table), ("computed", computed)]:
    with pa.ipc.new_file(f"{folder}/{name}.arrow", content.schema) as writer:
        writer.write_table(content.combine_chunks())
print(json.dumps([dataset.to_table(columns=["id"], filter=sql)["id"].to_pylist() for sql in filters]))
`

var lanceProjections = []string{
	"m + 1", "m / 2", "m % 3", "n * n - 1", "-n", "f * 2.5", "g / 3", "d + d", "d * d", "d / d", "d % d", "abs(m)", "round(g)", "round(g, 1)",
	"length(s)", "octet_length(s)", "lower(s)", "upper(s)", "btrim(s)", "ltrim(s, 'a ')", "concat(s, '-', t)", "s || t",
	"replace(s, 'a', 'é')", "strpos(s, 'a')", "coalesce(s, t, '?')", "nullif(n, 1)",
	"CAST(f AS INT)", "CAST(d AS BIGINT)", "CAST(d AS DOUBLE)", "CAST(d AS DECIMAL(5, 1))", "CAST(n AS FLOAT)", "CAST(n AS BOOLEAN)",
	"CAST(g AS STRING)", "CAST(f AS STRING)", "CAST(d AS STRING)", "CAST(ts AS STRING)", "CAST(ny AS STRING)", "CAST(day AS STRING)",
	"CAST(ny AS DATE)", "CAST(day AS TIMESTAMP)", "CAST(ts AS BIGINT)", "TRY_CAST(u AS BIGINT)", "ts - ts", "day - day",
	"date_part('hour', ny)", "date_part('week', day)", "date_part('dow', ts)", "tags[2]", "array_length(tags)",
	"date_trunc('quarter', ts)", "date_trunc('week', ny)", "date_trunc('day', ny)", "date_trunc('hour', ny)", "date_trunc('second', ts)",
}

func lanceFilter(rng *rand.Rand, depth int) string {
	if depth > 0 {
		return fmt.Sprintf(pick(rng, "%s AND %s", "%s OR %s", "NOT (%s OR %s)", "(%s) AND NOT (%s)"), lanceFilter(rng, depth-1), lanceFilter(rng, rng.IntN(depth)))
	}
	return strings.NewReplacer(
		"OP", pick(rng, "=", "!=", "<>", "<", "<=", ">", ">="),
		"NUM", fmt.Sprint(rng.IntN(4)),
		"WORD", pick(rng, "'ab'", "''", "'é'", "'it''s'", `"abc"`),
		"PATTERN", pick(rng, "'a%'", "'%b%'", "'_'", "'a_c'", `'a\_c'`, `'%\%'`, "'%a'", "'a_b'", "'é%'"),
		"MAYBE", pick(rng, "", "NOT"),
	).Replace(pick(rng,
		"n OP NUM", "m OP -NUM", "NUM OP n", "n OP m", "u OP NUM", "n + 1 OP id % 5", "n / 2 OP 1", "f OP 0.5", "g OP 0.1", "g OP NUM", "g OP n",
		"d OP decimal(10, 2) '0.10'", "s OP WORD", "s OP t", "length(s) OP NUM", "lower(s) OP lower(t)", "ok", "ok = true", "ok IS MAYBE TRUE", "ok IS MAYBE FALSE",
		"s IS MAYBE NULL", "n MAYBE IN (1, NUM, -4)", "s MAYBE IN (WORD, 'a')", "m MAYBE BETWEEN -1 AND NUM", "s MAYBE LIKE PATTERN", "s MAYBE ILIKE PATTERN",
		"regexp_like(s, '^a.+')", "regexp_match(s, 'b')", "starts_with(s, t)", "contains(s, 'b')", "coalesce(n, 0) OP 0",
		"ts OP timestamp '2025-01-01 00:00:00'", "day OP date '2025-01-01'", "day OP ts", "st.x OP NUM", "`My Col` OP NUM",
		"array_has(tags, 'b')", "array_has_any(tags, ['a', 'c'])", "array_has_all(tags, ['a', 'b'])",
	))
}

func TestAgreesWithLance(t *testing.T) {
	folder, rng := t.TempDir(), rand.New(rand.NewPCG(4, 4))
	filters := make([]string, 600)
	for i := range filters {
		filters[i] = lanceFilter(rng, i%3)
	}
	// Lance rounds a fraction to float32 as we do, except under NOT.
	filters = append(filters, "f = 0.1", "f > 0.1", "f IN (0.1, 3)")
	questions, err := json.Marshal([][]string{filters, lanceProjections})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "questions.json"), questions, 0o600))
	var answers [][]int
	require.NoError(t, json.Unmarshal([]byte(oracle.Python(t, lanceScript, folder)), &answers))
	read := func(name string) arrow.RecordBatch {
		return arrowtest.Batches(arrowtest.ReadIPC(t, filepath.Join(folder, name)))[0]
	}
	data, computed := read("data.arrow"), read("computed.arrow")

	for i, filter := range filters {
		mask, err := evaluate(t, filter, data)
		require.NoError(t, err, filter)
		ids := []int{}
		for id := range mask.Len() {
			if mask.IsValid(id) && mask.(*array.Boolean).Value(id) {
				ids = append(ids, id)
			}
		}
		if fmt.Sprint(ids) != fmt.Sprint(answers[i]) {
			t.Errorf("%s keeps %d rows, and in Lance %d", filter, len(ids), len(answers[i]))
		}
	}
	for i, projection := range lanceProjections {
		got, err := evaluate(t, projection, data)
		require.NoError(t, err, projection)
		if diff := arrowtest.DiffArrays(computed.Column(i), got); diff != "" {
			t.Errorf("%s: %s", projection, diff)
		}
	}
}
