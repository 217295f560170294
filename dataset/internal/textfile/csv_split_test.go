package textfile

import (
	"bufio"
	"encoding/csv"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Whatever encoding/csv reads, the splitter reads alike, backslashes or not.
func TestSplitterAgreesWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	signs := []string{`"`, `"`, `""`, ",", ",", "\n", "\r\n", `\`, "a", "é", " "}
	for valid := 0; valid < 20_000; {
		var text string
		for range random.IntN(14) {
			text += signs[random.IntN(len(signs))]
		}
		standard := csv.NewReader(strings.NewReader(text))
		standard.FieldsPerRecord = -1
		want, wantErr := standard.ReadAll()

		s := splitter{dialect: dialect{delimiter: ",", quote: `"`, mayEscape: true}, in: bufio.NewReaderSize(strings.NewReader(text), 16)}
		var got [][]string
		err := s.split()
		for ; err == nil; err = s.split() {
			if s.lines[0] != "" {
				got = append(got, append([]string{}, s.cells...))
			}
		}
		if wantErr == nil {
			valid++
			require.True(t, isEnd(err), "%q: %v", text, err)
			require.Equal(t, want, got, "%q", text)
		}
	}
}
