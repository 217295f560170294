package textfile

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

func noise(random *rand.Rand, signs ...string) (text string) {
	for range random.IntN(16) {
		text += signs[random.IntN(len(signs))]
	}
	return text
}

// readAsText surveys a file, and counts its rows with every column declared as a string.
func readAsText(t *testing.T, open func(format.Input) (format.File, error), text string, options format.Text) (rows int64, err error) {
	file, _ := open(format.Input{ReaderAt: strings.NewReader(text), Size: int64(len(text)), Text: options})
	_, _ = file.Survey(t.Context(), format.SurveyOptions{SampleBytes: 1 << 10, Infer: func(string) format.Inference { return format.InferType }})
	layout, err := file.Survey(t.Context(), format.SurveyOptions{SampleBytes: 1 << 10, Infer: func(string) format.Inference { return format.InferText }})
	if err != nil {
		return 0, err
	}
	request := format.Request{Declared: true, IsKnown: layout.Schema.HasField, Allocator: memory.DefaultAllocator, Warn: func(string, string) {}}
	for _, field := range layout.Schema.Fields() {
		request.Fields = append(request.Fields, arrow.Field{Name: field.Name, Type: arrow.BinaryTypes.String, Nullable: true})
	}
	batches, err := file.Read(t.Context(), request)
	require.NoError(t, err, "%q", text)
	defer batches.Close()
	for {
		batch, err := batches.Next()
		if batch == nil {
			return rows, err
		}
		rows += batch.NumRows()
	}
}

func TestCSVThatSurveysCanBeRead(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	options := []sourceformat.CSV{{}, {}, {Header: new(false)}, {Header: new(true)}, {Escape: `\`}, {Quote: "none", Escape: `\`}, {SkipRows: new(1), Delimiter: ",;"}}
	for i := range 4000 {
		text := noise(random, `"`, ",", ",", ";", "\n", "\n", "\r", `\`, "a", "1", " ", "2019", "sep=;\n")
		if rows, err := readAsText(t, OpenCSV, text, format.Text{CSV: options[i%len(options)]}); err != nil {
			require.Zero(t, rows, "%q", text)
			require.Regexp(t, "^(line|column) ", err.Error(), "%q", text)
		}
	}
}

func TestJSONArraysAreJudgedAsTheStandardLibraryDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 4000 {
		text := `[{"k":` + noise(random, "\n", "\n", "1", `"\ud83d"`, "null", "[", "]", "{}", `},{"k":`, ",", " ")
		text = text[:min(len(text), 6+random.IntN(14))] + "}]"
		var want []map[string]any
		wantErr := json.Unmarshal([]byte(text), &want)
		rows, err := readAsText(t, OpenJSONL, text, format.Text{})
		if wantErr == nil {
			require.NoError(t, err, "%q", text)
			require.Len(t, want, int(rows), "%q", text)
		} else {
			require.Error(t, err, "%q", text)
		}
	}
}
