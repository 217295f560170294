package fileread_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/arrowtest"
	"github.com/lanceflow/lanceflow/internal/oracle"
)

// seeds returns how many rounds a property test runs. LANCEFLOW_SEEDS asks for another number.
func seeds(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("LANCEFLOW_SEEDS")); err == nil {
		return n
	}
	return usual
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
func withEncodings(rng *rand.Rand, field arrow.Field) arrow.Field {
	pairs := field.Metadata.ToMap()
	for _, choice := range encodingChoices {
		if rng.IntN(5) == 0 {
			pairs["lance-encoding:"+choice[0]] = pick(rng, choice[1:]...)
		}
	}
	switch t := field.Type.(type) {
	case *arrow.ListType:
		field.Type = arrow.ListOfField(withEncodings(rng, t.ElemField()))
	case *arrow.LargeListType:
		field.Type = arrow.LargeListOfField(withEncodings(rng, t.ElemField()))
	case *arrow.StructType:
		fields, packed := t.Fields(), rng.IntN(2) == 0
		for i, child := range fields {
			fields[i] = withEncodings(rng, child)
			_, nested := child.Type.(arrow.NestedType)
			packed = packed && (!nested || child.Type.ID() == arrow.FIXED_SIZE_LIST) && child.Type.ID() != arrow.BOOL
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

// TestOfficialFiles has the official implementations write random columns. Some mixes of types and
// encodings make them fail, or write what they cannot read back; those rounds prove nothing and are counted.
func TestOfficialFiles(t *testing.T) {
	for _, writer := range []struct {
		oracle  func(testing.TB) *oracle.Oracle
		version string
	}{{oracle.LanceDB, "2.0"}, {oracle.LanceDB, "2.1"}, {oracle.LanceDB, "2.2"}, {oracle.Pylance, "2.0"}, {oracle.Pylance, "2.1"}} {
		official := writer.oracle(t)
		t.Run(official.Name()+"-"+writer.version, func(t *testing.T) {
			ran, skipped := 0, 0
			for seed := range seeds(25) {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					ran++
					defer func() {
						if t.Skipped() {
							skipped++
						}
					}()
					readOfficialFile(t, official, writer.version, rand.New(rand.NewPCG(uint64(seed), uint64(writer.version[2]))))
				})
			}
			require.LessOrEqual(t, skipped, 1+ran/2, "too few rounds prove anything")
		})
	}
}

func readOfficialFile(t *testing.T, official *oracle.Oracle, version string, rng *rand.Rand) {
	fields := arrowtest.RandomSchema(rng, version).Fields()
	if rng.IntN(3) > 0 {
		for i := range fields {
			fields[i] = withEncodings(rng, fields[i])
		}
	}
	schema := arrow.NewSchema(fields, nil)
	var batches []arrow.RecordBatch
	for range 1 + rng.IntN(3) {
		batches = append(batches, arrowtest.RandomBatch(rng, schema, 1+rng.IntN(pick(rng, 10, 300, 300, 5000))))
	}
	want := arrowtest.Table(schema, batches...)
	dataset := filepath.Join(t.TempDir(), "data.lance")
	if _, err := official.Call("create", dataset, batches, map[string]any{"file_version": version}); err != nil {
		t.Skipf("not written: %.300v", err)
	}
	if got, err := oracle.LanceDB(t).Read("dump", dataset, nil); err != nil || arrowtest.Diff(want, got) != "" {
		// We may fail too, but must not crash.
		ours := drain(t, open(t, onlyFile(t, dataset)), everything(open(t, onlyFile(t, dataset))))
		t.Skipf("not read back: %.300v; we say %v", err, ours)
	}
	t.Log(schema)
	requireReads(t, rng, onlyFile(t, dataset), want, 3)
}
