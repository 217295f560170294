package rowset

import (
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func randomSet(rng *rand.Rand) (set Set, model map[uint64]bool) {
	model = map[uint64]bool{}
	for range rng.IntN(12) {
		address := []uint64{0, 1, math.MaxUint32}[rng.IntN(3)]<<32 | []uint64{0, 1, 70_000, math.MaxUint32}[rng.IntN(4)]
		set.Add(address)
		model[address] = true
	}
	return set, model
}

func requireHolds(t *testing.T, model map[uint64]bool, set Set) {
	t.Helper()
	var addresses []uint64
	for _, fragment := range set.Fragments() {
		require.False(t, set.Offsets(fragment).IsEmpty())
		for _, offset := range set.Offsets(fragment).ToArray() {
			addresses = append(addresses, fragment<<32|uint64(offset))
		}
	}
	require.Equal(t, slices.Sorted(maps.Keys(model)), addresses)
	require.Equal(t, []any{int64(len(model)), len(model) == 0}, []any{set.Len(), set.IsZero()})
}

func TestSetsAgreeWithMaps(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		a, inA := randomSet(rng)
		b, inB := randomSet(rng)

		var union, decoded Set
		union.AddAll(a)
		union.AddAll(b)
		inEither, onlyInA := maps.Clone(inA), maps.Clone(inA)
		maps.Copy(inEither, inB)
		maps.DeleteFunc(onlyInA, func(address uint64, _ bool) bool { return inB[address] })
		requireHolds(t, inEither, union)
		requireHolds(t, onlyInA, a.Without(b))
		requireHolds(t, inA, a)
		requireHolds(t, inB, b)

		decoded.Add(5)
		text, err := json.Marshal(a)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &decoded))
		requireHolds(t, inA, decoded)
	}
}

func TestDamagedSetIsRefused(t *testing.T) {
	for _, text := range []string{`{"1": "AAAA"}`, `{"x": ""}`, `[1]`} {
		require.Error(t, json.Unmarshal([]byte(text), &Set{}), text)
	}
}
