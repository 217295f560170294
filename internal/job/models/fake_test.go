package models

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// request is what a fake server was sent. N counts from 0.
type request struct {
	*http.Request `json:"-"`
	n             int
	raw           string
	Input         []string `json:"input"`
	Encoding      string   `json:"encoding_format"`
	Dimensions    int      `json:"dimensions"`
	Messages      []struct {
		Content any `json:"content"`
	} `json:"messages"`
}

func (r request) says(text string) bool { return strings.Contains(r.raw, text) }

// reply is sent as JSON, unless its body is a string. The status -1 breaks the connection.
type reply struct {
	status int
	body   any
	header []string
}

func openAIError(status int, code, message string, header ...string) reply {
	return reply{status, object{"error": object{"message": message, "type": "error", "param": nil, "code": code}}, header}
}

// vectors is OpenAI's answer, in reverse order: a text's length and its first byte. Each text takes two tokens.
func vectors(r request, edits ...func(item object)) reply {
	var data []object
	for i, text := range slices.Backward(r.Input) {
		if text == "" {
			return openAIError(400, "", "an input is empty")
		}
		v := []float32{float32(len(text)), float32(text[0])}
		item := object{"index": i, "embedding": v}
		if r.Encoding == "base64" {
			packed, _ := binary.Append(nil, binary.LittleEndian, v)
			item["embedding"] = base64.StdEncoding.EncodeToString(packed)
		}
		for _, edit := range edits {
			edit(item)
		}
		data = append(data, item)
	}
	return reply{200, object{"data": data, "usage": object{"prompt_tokens": 2 * len(data), "total_tokens": 2 * len(data)}}, nil}
}

func plainVectors(r request) reply { return vectors(r) }

// answer is a chat's reply, of five tokens.
func answer(message object, finish string) reply {
	return reply{200, object{"choices": []object{{"message": message, "finish_reason": finish}}, "usage": object{"prompt_tokens": 3, "completion_tokens": 2}}, nil}
}

func says(content string) reply { return answer(object{"content": content, "refusal": nil}, "stop") }

// fake is a server on loopback, and a worker whose transforms embed and ask call it.
type fake struct {
	*httptest.Server
	t        *testing.T
	endpoint pipeline.Endpoint
	runtime  *steps.Runtime

	mu       sync.Mutex
	requests []request
	log      bytes.Buffer
}

func newFake(t *testing.T, serve func(request) reply) *fake {
	f := &fake{t: t}
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		data, err := io.ReadAll(in.Body)
		if err != nil { // the run has ended
			return
		}
		r := request{Request: in, raw: string(data)}
		assert.NoError(t, json.Unmarshal(data, &r))
		f.mu.Lock()
		r.n = len(f.requests)
		f.requests = append(f.requests, r)
		f.mu.Unlock()

		out := serve(r)
		if out.status < 0 {
			panic(http.ErrAbortHandler)
		}
		for pair := range slices.Chunk(out.header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(out.status)
		if text, isText := out.body.(string); isText {
			_, _ = io.WriteString(w, text)
		} else {
			_ = json.NewEncoder(w).Encode(out.body)
		}
	}))
	t.Cleanup(f.Close)
	f.endpoint.BaseURL = f.URL + "/v1"
	return f
}

func (f *fake) seen() []request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

func (f *fake) worker() *steps.Runtime {
	if f.runtime == nil {
		f.runtime = steps.NewRuntime(transform.Registry{"embed": Embeddings(f.endpoint), "ask": Chat(f.endpoint)}, slog.New(slog.NewTextHandler(&f.log, nil)))
		f.t.Cleanup(f.runtime.Close)
	}
	return f.runtime
}

// step is a map in JSON, with single quotes. Later members replace earlier ones.
func step(t *testing.T, members ...string) *pipeline.Map {
	merged := map[string]json.RawMessage{"retry": json.RawMessage(`{"backoff": "1ms"}`)}
	for _, text := range members {
		require.NoError(t, json.Unmarshal([]byte("{"+strings.ReplaceAll(text, "'", `"`)+"}"), &merged), text)
	}
	data, _ := json.Marshal(merged)
	var m pipeline.Map
	require.NoError(t, json.Unmarshal(data, &m))
	return &m
}

const (
	embedStep = "'transform': 'embed', 'inputs': ['text'], 'params': {'model': 'm'}, 'outputs': [{'name': 'out', 'type': 'fixed_size_list<float32, 2>'}]"
	askStep   = "'transform': 'ask', 'inputs': ['text'], 'params': {'model': 'm'}, 'outputs': [{'name': 'out', 'type': 'int64'}]"
	skipping  = "'on_error': 'skip'"
	keeping   = "'error_column': 'why'"
	oneByOne  = "'concurrency': 1"
)

// table has columns spelled "name type", and rows in JSON.
func table(t *testing.T, rows string, columns ...string) arrow.RecordBatch {
	var fields []arrow.Field
	for _, column := range columns {
		name, spelled, _ := strings.Cut(column, " ")
		dataType, err := arrowx.ParseType(spelled)
		require.NoError(t, err)
		fields = append(fields, arrow.Field{Name: name, Type: dataType, Nullable: true})
	}
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), strings.NewReader(rows))
	require.NoError(t, err)
	return batch
}

// texts is a column of strings and nils.
func texts(t *testing.T, values ...any) arrow.RecordBatch {
	var rows []object
	for _, value := range values {
		rows = append(rows, object{"text": value})
	}
	data, _ := json.Marshal(rows)
	return table(t, string(data), "text string")
}

// manyTexts returns n texts of different lengths, and their vectors.
func manyTexts(n int) (values []any, want []string) {
	for i := range n {
		values, want = append(values, strings.Repeat("a", i+1)), append(want, fmt.Sprintf("[%d,97]", i+1))
	}
	return values, want
}

// outcome has each row's outputs as JSON, with spaces between.
type outcome struct {
	steps.Report
	rows []string
	err  error
}

func (f *fake) try(input arrow.RecordBatch, members ...string) (o outcome) {
	f.t.Helper()
	m := step(f.t, members...)
	if o.err = f.worker().Check(m); o.err != nil {
		return o
	}
	program, err := steps.Compile([]pipeline.Step{{Map: m}, {Drop: arrowx.FieldNames(input.Schema())}}, input.Schema())
	require.NoError(f.t, err)
	o.Report, o.err = f.worker().Run(f.t.Context(), program, arrowtest.Reader(f.t, input.Schema(), input), steps.RunOptions{}, func(batch arrow.RecordBatch) error {
		for row := range int(batch.NumRows()) {
			var cells []string
			for _, values := range batch.Columns() {
				cell, _ := json.Marshal(values.GetOneForMarshal(row))
				cells = append(cells, string(cell))
			}
			o.rows = append(o.rows, strings.Join(cells, " "))
		}
		return nil
	})
	return o
}

func (f *fake) run(input arrow.RecordBatch, members ...string) outcome {
	f.t.Helper()
	o := f.try(input, members...)
	require.NoError(f.t, o.err)
	return o
}
