package tests

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

const llamaKey = "dummy-key-of-the-test"

// startLlama serves the example's tiny model with llama.cpp, and returns the base URL.
func (w *workspace) startLlama(args ...string) (string, *process) {
	w.t.Helper()
	w.startProgram(testenv.LlamaTool(w.t, "python"), filepath.Join(testenv.Root(), "examples/docs/tiny_model.py"), "tiny.gguf").exits(0)
	address := freeAddress()
	host, port, _ := strings.Cut(address, ":")
	server := w.startProgram(testenv.LlamaTool(w.t, "llama-server"),
		append([]string{"-m", "tiny.gguf", "--host", host, "--port", port, "-t", "1", "--offline", "--api-key", llamaKey}, args...)...)
	w.await("llama.cpp to load its model", func() bool {
		require.True(w.t, server.running(), server.stderr.String())
		response, err := http.Get("http://" + address + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return "http://" + address + "/v1", server
}

// embedQuery asks the server as a user's search would, without lanceflow.
func embedQuery(t *testing.T, baseURL, text string) []float32 {
	body, _ := json.Marshal(map[string]string{"input": text})
	request, err := http.NewRequest(http.MethodPost, baseURL+"/embeddings", bytes.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+llamaKey)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	var reply struct {
		Data []struct{ Embedding []float32 }
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
	return reply.Data[0].Embedding
}

func TestDocumentsExample(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	require.NoError(t, os.CopyFS(w.dir, os.DirFS(filepath.Join(testenv.Root(), "examples/docs"))))
	url, server := w.startLlama("--embeddings", "--pooling", "mean")
	uri := w.path("docs.lance")
	start := func(key string) *process {
		w.env = []string{"EMBEDDINGS_API_KEY=" + key}
		return w.start("run", "pipeline.yaml", "--json", "--set", "URL="+url, "--set", "MODEL=tiny", "--set", "WIDTH=64")
	}
	run := func() []pipeline.StageResult { return decode[pipeline.Result](start(llamaKey)).Stages }
	// Each chunk is what LanceDB finds nearest to its own text.
	requireSearchable := func() arrow.Table {
		table := official(t, uri)
		for _, text := range column(t, table, "text") {
			found, err := oracle.LanceDB(t).Read("search", uri, map[string]any{"name": "vector", "vector": embedQuery(t, url, text), "limit": 1})
			require.NoError(t, err)
			require.Equal(t, []string{text}, column(t, found, "text"))
		}
		return table
	}
	// The model takes a token for each byte, and one to begin. It spells a space as U+2581.
	tokensOf := func(texts []string) int {
		return len(strings.ReplaceAll(strings.Join(texts, ""), " ", "\u2581")) + len(texts)
	}

	require.Contains(t, start("dummy-but-wrong").exits(1).stderr.String(), "answered 401")
	first := run()
	table := requireSearchable()
	before := column(t, table, "text")
	require.Greater(t, len(before), 10)
	require.Contains(t, column(t, table, "path"), "kitchen/bread.md")
	require.EqualValues(t, len(before), first[1].RowsWritten)
	require.EqualValues(t, tokensOf(before), first[1].Tokens)

	bread, err := os.ReadFile(w.path("notes/kitchen/bread.md"))
	require.NoError(t, err)
	w.write("notes/kitchen/bread.md", strings.Replace(string(bread), "on the third day", "on the fourth day", 1))
	w.write("notes/knots.md", "A bowline makes a loop that does not slip.")
	w.remove("notes/kitchen/tea.md")
	require.NoError(t, os.Rename(w.path("notes/bicycle.md"), w.path("notes/puncture.md")))
	second := run()
	require.Equal(t, &pipeline.FileCounts{Added: 2, Changed: 1, Removed: 2, Unchanged: 2}, second[0].Files)
	table = requireSearchable()
	require.NotContains(t, column(t, table, "path"), "kitchen/tea.md")
	unseen := slices.DeleteFunc(column(t, table, "text"), func(text string) bool { return slices.Contains(before, text) })
	require.Len(t, unseen, 2, "the edited chunk, and the new file")
	require.EqualValues(t, tokensOf(unseen), second[1].Tokens)
	require.Positive(t, second[1].RowsReused)

	server.kill()
	for _, stage := range run() {
		require.False(t, stage.Committed, "with no change, the model is not needed")
	}

	for _, path := range filesBelow(t, w.dir) { // Temporal's database among them
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.False(t, bytes.Contains(data, []byte(llamaKey)) || bytes.Contains(data, []byte("dummy-but-wrong")), "%s holds a key", path)
	}
}

func TestLlamaFailsOnlyTheRowsThatItMust(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.env = []string{"KEY=" + llamaKey}
	embeddings, _ := w.startLlama("--embeddings", "--pooling", "mean")
	chat, _ := w.startLlama("--chat-template", "chatml")
	w.write("in.jsonl", `{"text": "one"}`+"\n"+`{"text": "`+strings.Repeat("long ", 2000)+`"}`+"\n"+`{"text": null}`+"\n"+`{"text": "two"}`+"\n")
	job := func(embedAt string, answerTokens string) string {
		return `
name: job
transforms:
  embed: {openai_embeddings: {base_url: "` + embedAt + `", api_key_env: KEY}}
  ask: {openai_chat: {base_url: "` + chat + `", api_key_env: KEY, requests_per_minute: 6000}}
stages:
  - read: {uri: in.jsonl}
    steps:
      - map: {transform: embed, inputs: [text], params: {model: tiny}, outputs: [{name: vector, type: "fixed_size_list<float32, 64>"}],
              error_column: embed_error, retry: {backoff: 1ms}}
      - map: {transform: ask, inputs: [text], outputs: [{name: short, type: bool}], error_column: ask_error,
              params: {model: tiny, prompt: "Is this short? {text}", body: {temperature: 0, max_tokens: ` + answerTokens + `}}}
    write: {uri: out.lance, mode: overwrite}
`
	}
	requireColumns := func(patterns map[string][]string) {
		t.Helper()
		table := official(t, w.path("out.lance"))
		for name, rows := range patterns {
			for i, value := range column(t, table, name) {
				require.Regexp(t, rows[i], value, name)
			}
		}
	}
	const null, boolean = `^\(null\)$`, "^(true|false)$"
	require.Positive(t, w.run(job(embeddings, "200"))[0].Tokens)
	requireColumns(map[string][]string{
		"vector": {`^\[`, null, null, `^\[`}, "embed_error": {null, "answered [45]00", null, null},
		"short": {boolean, null, null, boolean}, "ask_error": {null, "answered 400", null, null},
	})
	w.run(job(embeddings, "2"))
	requireColumns(map[string][]string{"ask_error": {"cut off", "answered 400", null, "cut off"}})

	strict := w.fails(strings.Replace(job(embeddings, "200"), "error_column: embed_error, ", "", 1))
	require.Contains(t, strict, "too large to process")
	require.NotContains(t, strict, "is made again", "a retry cannot shorten a text")

	require.Contains(t, w.fails(job(chat, "200")), "answered 501")
	require.Regexp(t, regexp.QuoteMeta(`transform "ask": params.prompt has {txt}`), w.fails(strings.Replace(job(embeddings, "200"), "{text}", "{txt}", 1)))
}
