package page

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAddQuicklyAgreesWithAdd(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var quick, general Interner
	for range 3 {
		quick.reset()
		general.reset()
		data := make([]byte, 20_000)
		for i := range data {
			data[i] = []byte{0, 1, 255}[rng.IntN(3)]
		}
		for at := range data {
			value := data[at:min(at+rng.IntN(10), len(data))]
			require.Equal(t, general.Add(value), quick.addQuickly(value))
		}
	}
}
