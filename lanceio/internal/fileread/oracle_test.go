package fileread_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// seeds returns how many rounds a property test runs. LANCEFLOW_SEEDS asks for another number.
func seeds(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("LANCEFLOW_SEEDS")); err == nil {
		return n
	}
	return usual
}

// scale multiplies the largest batches of TestOfficialFiles by LANCEFLOW_SCALE.
func scale() int {
	n, _ := strconv.Atoi(os.Getenv("LANCEFLOW_SCALE"))
	return max(n, 1)
}

var encodingChoices = [][]string{
	{"compression", "zstd", "lz4", "none", "fsst"},
	{"bss", "on", "off", "auto"},
	{"rle-threshold", "0", "1"},
	{"dict-divisor", "1", "100000"},
	{"dict-values-compression", "zstd", "lz4", "none"},
	{"structural-encoding", "miniblock", "fullzip"},
	{"minichunk-size", "512", "16384", "131072"},
}

// withEncodings adds random lance-encoding metadata at every level of a field.
func withEncodings(rng *rand.Rand, version string, field arrow.Field) arrow.Field {
	pairs := field.Metadata.ToMap()
	for _, choice := range encodingChoices {
		if rng.IntN(5) == 0 {
			pairs["lance-encoding:"+choice[0]] = pick(rng, choice[1:]...)
		}
	}
	switch t := field.Type.(type) {
	case *arrow.ListType:
		field.Type = arrow.ListOfField(withEncodings(rng, version, t.ElemField()))
	case *arrow.LargeListType:
		field.Type = arrow.LargeListOfField(withEncodings(rng, version, t.ElemField()))
	case *arrow.StructType:
		fields, packed := t.Fields(), rng.IntN(2) == 0
		for i, child := range fields {
			fields[i] = withEncodings(rng, version, child)
			_, nested := child.Type.(arrow.NestedType)
			packed = packed && (!nested || child.Type.ID() == arrow.FIXED_SIZE_LIST) && child.Type.ID() != arrow.BOOL &&
				(version == "2.2" || !arrow.IsBaseBinary(child.Type.ID()))
		}
		if packed {
			// A packed struct does not store its fields' nulls.
			pairs["packed"] = "true"
			for i := range fields {
				fields[i].Nullable = false
				if list, ok := fields[i].Type.(*arrow.FixedSizeListType); ok {
					fields[i].Type = arrow.FixedSizeListOfNonNullable(list.Len(), list.Elem())
				}
			}
		}
		field.Type = arrow.StructOf(fields...)
	}
	field.Metadata = arrow.MetadataFrom(pairs)
	return field
}

// oracleLimits are how official Lance fails on columns that it cannot write, or on files that it wrote wrongly.
var oracleLimits = regexp.MustCompile(strings.Join([]string{
	`JoinError::Panic`, `PanicException`, `Panic in async function`, `task \d+ panicked`,
	`does not encode struct validity`,
	`FixedSizeList<Struct> is not enabled`,
	`Packed struct per-value compression should not be used`,
	`Variable packed struct encoding`,
	`Packed struct encoding requires byte-aligned`,
	`failed to fill whole buffer`,
}, "|"))

// skipAtLimit ends a round that an oracle cannot judge. Any other error of the oracle fails it.
func skipAtLimit(t *testing.T, what string, err error) {
	t.Helper()
	require.Regexp(t, oracleLimits, err.Error(), "%s, for no known reason", what)
	t.Skipf("%s: %.300v", what, err)
}

// runRounds runs a round for each seed, of which a fifth may skip.
func runRounds(t *testing.T, count int, round func(t *testing.T, seed int)) {
	ran, skipped := 0, 0
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			defer func() {
				if ran++; t.Skipped() {
					skipped++
				}
			}()
			round(t, seed)
		})
	}
	require.LessOrEqual(t, skipped, (ran+4)/5, "too few rounds prove anything")
}

// TestOfficialFiles has the official implementations write random columns. Some mixes of types and
// encodings make them fail, or write what nobody can read; those rounds prove nothing and are counted.
func TestOfficialFiles(t *testing.T) {
	for _, writer := range []struct {
		oracle  func(testing.TB) *oracle.Oracle
		version string
	}{{oracle.LanceDB, "2.0"}, {oracle.LanceDB, "2.1"}, {oracle.LanceDB, "2.2"}, {oracle.Pylance, "2.0"}, {oracle.Pylance, "2.1"}} {
		official := writer.oracle(t)
		t.Run(official.Name()+"-"+writer.version, func(t *testing.T) {
			runRounds(t, seeds(25), func(t *testing.T, seed int) {
				readOfficialFile(t, official, writer.version, rand.New(rand.NewPCG(uint64(seed), uint64(writer.version[2]))))
			})
		})
	}
}

func readOfficialFile(t *testing.T, official *oracle.Oracle, version string, rng *rand.Rand) {
	fields := arrowtest.RandomSchema(rng, version).Fields()
	if rng.IntN(3) > 0 {
		for i := range fields {
			fields[i] = withEncodings(rng, version, fields[i])
		}
	}
	schema := arrow.NewSchema(fields, nil)
	batches := randomBatches(rng, schema, 1+rng.IntN(3), pick(rng, 10, 300, 300, 5000*scale()))
	if hasDictionary(fields) {
		batches = batches[:1] // The oracles take one dictionary for all batches.
	}
	dataset := filepath.Join(t.TempDir(), "data.lance")
	if _, err := official.Call("create", dataset, batches, map[string]any{"file_version": version}); err != nil {
		skipAtLimit(t, "not written", err)
	}
	t.Log(schema)
	requireOfficialFile(t, rng, dataset, arrowtest.Table(schema, batches...))
}

func randomBatches(rng *rand.Rand, schema *arrow.Schema, count, rows int) (batches []arrow.RecordBatch) {
	for range count {
		batches = append(batches, arrowtest.RandomBatch(rng, schema, 1+rng.IntN(rows)))
	}
	return batches
}

// requireOfficialFile reads a dataset's only file. It may fail or differ only if the reference does too.
func requireOfficialFile(t *testing.T, rng *rand.Rand, dataset string, want arrow.Table) {
	data := onlyFile(t, dataset)
	file := open(t, data)
	failed := drain(t, file, everything(file))
	if failed != nil || arrowtest.Diff(want, readAll(t, file, everything(file))) != "" {
		reference, err := oracle.LanceDB(t).Read("dump", dataset, nil)
		if failed != nil {
			require.ErrorContains(t, failed, "damaged", "only a file that was written wrongly may be refused")
		}
		if err != nil && failed != nil {
			skipAtLimit(t, fmt.Sprintf("unreadable (%v)", failed), err)
		}
		if err == nil && arrowtest.Diff(want, reference) != "" {
			if failed != nil {
				t.Skipf("written wrongly: %v", failed)
			}
			want = reference
		}
	}
	requireReads(t, rng, data, want, 3)
}

// TestOfficialPages has pylance cut every batch into pages of its own, each with its own encodings and levels.
func TestOfficialPages(t *testing.T) {
	official := oracle.Pylance(t)
	runRounds(t, seeds(16), func(t *testing.T, seed int) {
		rng, version := rand.New(rand.NewPCG(uint64(seed), 9)), []string{"2.0", "2.1"}[seed%2]
		fields := slices.DeleteFunc(arrowtest.RandomSchema(rng, version).Fields(), func(f arrow.Field) bool { return f.Type.ID() == arrow.DICTIONARY })
		schema := arrow.NewSchema(append(fields, arrow.Field{Name: "id", Type: arrow.PrimitiveTypes.Int64}), nil)
		batches := randomBatches(rng, schema, 2+rng.IntN(6), pick(rng, 3, 200, 3000))
		dataset := filepath.Join(t.TempDir(), "data.lance")
		none := []arrow.RecordBatch{batches[0].NewSlice(0, 0)}
		official.Do(t, "create", dataset, none, map[string]any{"file_version": version})
		if _, err := official.Call("append_paged", dataset, batches, nil); err != nil {
			skipAtLimit(t, "not written", err)
		}
		t.Log(schema)
		requireOfficialFile(t, rng, dataset, arrowtest.Table(schema, batches...))
	})
}
