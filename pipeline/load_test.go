package pipeline_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/lanceflow/lanceflow/pipeline"
)

func load(t *testing.T, name, text string, values map[string]string) (*pipeline.File, error) {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return pipeline.Load(path, values)
}

const everyKey = `
name: hands
id: "7"
transforms:
  detect: {command: [python3, detect.py]}
stages:
  - name: ingest
    max_in_flight: 8
    max_attempts: 2
    shard_timeout: 1h30m
    heartbeat_timeout: 90s
    checkpoint_interval: 5s
    task_queue: gpu
    read:
      uri: [/raw, "s3://bucket/*.csv"]
      format: csv
      partitioning: {hive: [{name: year, type: int16}]}
      ignore_hidden: false
      schema: [{name: a, type: "list<float32>"}]
      columns: [a]
      filter: [gt, amount, 9007199254740993]
      batch_size: 1_000
      max_rows: 1e6
      version: 3
      num_shards: 4
      target_shard_bytes: 256MiB
      target_shard_rows: 10
    steps:
      - filter: a IS NULL
      - with_columns: ["1 AS one"]
      - select: [a]
      - drop: [b]
      - rename: {a: b}
      - map: {transform: detect, version: 1.10, inputs: [b], outputs: [{name: c, type: string}], batch_size: 64,
              params: {on: yes, n: 0x10, day: 2026-01-02, none: ~, deep: [1.5, {x: true}]}, concurrency: 2, timeout: 1m, on_error: skip}
    write:
      uri: /out.lance
      format: lance
      columns: [c]
      mode: {add_columns: {fill: {c: .nan}, replace: true}}
      assets: {columns: [c], layout: blobs, subdir: media, target_bytes: 1000, max_in_flight: 2, missing: set_null}
      io: {upload_concurrency: 2, multipart_part_bytes: 8 MiB, target_batch_bytes: 1GB, max_buffered_bytes: 4GiB}
      params:
        data_storage_version: 2.0
        enable_v2_manifest_paths: false
        auto_cleanup: {interval: 2, older_than: 0s}
        transaction_properties: {ticket: 12}
        initial_bases: [{id: 1, name: cold, path: /cold, is_dataset_root: true}]
        target_bases: [1]
`

func TestEverySpellingSurvivesTheTripThroughJSON(t *testing.T) {
	file, err := load(t, "p.yaml", everyKey, nil)
	require.NoError(t, err)
	stage := file.Pipeline.Stages[0]
	require.Equal(t, "7", file.Pipeline.Job())
	require.Equal(t, []string{"python3", "detect.py"}, file.Transforms["detect"].Command)
	require.Equal(t, pipeline.Duration(90*time.Minute), stage.ShardTimeout)
	require.Equal(t, pipeline.Expression(`["gt","amount",9007199254740993]`), stage.Read.Filter)
	require.Equal(t, []int64{1000, 1_000_000, 256 << 20}, []int64{int64(stage.Read.BatchSize), stage.Read.MaxRows, int64(stage.Read.TargetShardBytes)})
	require.Equal(t, []string{"1.10", "2.0"}, []string{stage.Steps[5].Map.Version, stage.Write.Params.DataStorageVersion})
	params, _ := json.Marshal(stage.Steps[5].Map.Params)
	require.JSONEq(t, `{"on": "yes", "n": 16, "day": "2026-01-02", "none": null, "deep": [1.5, {"x": true}]}`, string(params))
	require.Equal(t, pipeline.ModeAddColumns, stage.Write.Mode.Kind)
	require.Zero(t, *stage.Write.Params.AutoCleanup.OlderThan)

	sent, err := json.Marshal(file.Pipeline)
	require.NoError(t, err)
	require.NotContains(t, string(sent), "detect.py")
	var received pipeline.Pipeline
	require.NoError(t, json.Unmarshal(sent, &received))
	again, err := json.Marshal(received)
	require.NoError(t, err)
	require.Equal(t, string(sent), string(again))
	require.Equal(t, stage.Read, received.Stages[0].Read)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "name: café 🙂\nstages:\n  - read: {uri: /in, partitioning: none}\n    write: {uri: /out, mode: append}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	want, err := load(t, "p.yaml", plain, nil)
	require.NoError(t, err)
	require.True(t, want.Pipeline.Stages[0].Read.Partitioning.None)
	for name, text := range map[string]string{
		"bom.yaml":     "\ufeff" + plain,
		"crlf.yaml":    strings.ReplaceAll(plain, "\n", "\r\n"),
		"utf16.yaml":   utf16,
		"markers.yml":  "---\n" + plain + "---\n",
		"anchors.yaml": "name: café 🙂\nstages:\n  - read: {uri: /in, partitioning: none}\n    write: {<<: {uri: /other, mode: append}, uri: /out}\n",
		"escaped.json": "\ufeff{\n\t\"name\": \"caf\\u00e9 \\ud83d\\ude42\", \"id\": null, \"stages\": [{\"read\": {\"uri\": \"\\/in\", \"partitioning\": \"none\"}, \"write\": {\"uri\": \"/out\", \"mode\": \"append\"}}]}",
	} {
		file, err := load(t, name, text, nil)
		require.NoError(t, err, name)
		require.Equal(t, want.Pipeline, file.Pipeline, name)
	}
}

func TestPlaceholdersFillValuesAndNothingElse(t *testing.T) {
	file, err := load(t, "p.yaml", `
name: ${NAME} # ${UNSET}
stages:
  - read: {uri: ${DIR}/in, max_rows: ${N}, filter: "a = '$${KEPT}'"}
    steps: [{map: {params: {number: ${N}, text: "${N}", empty: ${EMPTY}}}}]
    write: {uri: ../out, params: {initial_bases: [{id: 1, path: cold}], target_base_names_or_paths: [cold]}}
`, map[string]string{"NAME": "a\nid: b, ${N}", "DIR": "raw", "N": "5", "EMPTY": "", "SPARE": "x"})
	require.NoError(t, err)
	stage := file.Pipeline.Stages[0]
	require.Equal(t, "a\nid: b, ${N}", file.Pipeline.Job())
	require.Equal(t, pipeline.URIs{filepath.Join(file.Dir, "raw", "in")}, stage.Read.URI)
	require.Equal(t, filepath.Join(filepath.Dir(file.Dir), "out"), stage.Write.URI)
	require.Equal(t, []string{filepath.Join(file.Dir, "cold")}, stage.Write.Params.TargetBaseNamesOrPaths)
	require.Equal(t, []any{int64(5), pipeline.Expression("a = '${KEPT}'")}, []any{stage.Read.MaxRows, stage.Read.Filter})
	require.Equal(t, map[string]any{"number": json.Number("5"), "text": "5", "empty": ""}, stage.Steps[0].Map.Params)
	require.Equal(t, []string{"SPARE"}, file.Unused)
}

func TestMistakesNameTheirLineAndKey(t *testing.T) {
	bomb := "name: a\nstages: [{steps: [{map: {params: {a0: &a0 [x, x, x, x, x, x, x, x]"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf(", a%d: &a%[1]d [%s]", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for text, want := range map[string]string{
		"":                                           "the file is empty",
		"name: a\n---\nname: b":                      "more than one YAML document",
		"name: a\nname: b":                           `line 2: the key "name" is given twice`,
		"name: a\nstage: []":                         `line 2: unknown key "stage"; did you mean "stages"?`,
		"stages:\n\t- a":                             "line 2",
		"stages: {read: {}}":                         "line 1: stages: expected a list",
		"stages:\n- read: {max_rows: 0}":             "line 2: stages[0].read.max_rows: must be above zero",
		"stages:\n- read: {max_rows: 1.5}":           "not a whole number",
		"stages:\n- read: {columns: []}":             "the list is empty",
		"stages:\n- read: {partitioning: dirs}":      "not hive, none",
		"stages:\n- shard_timeout: 90":               "not a duration",
		"stages:\n- read: {target_shard_bytes: big}": "not a size",
		"stages:\n- write: {storage_options: {secret: hunter2}}":                                        "storage_options are refused",
		"stages:\n- write: {mode: {add_colums: {}}}":                                                    `did you mean "add_columns"`,
		"transforms: {a: {}}":                                                                           "transforms.a: command is required",
		"transforms: {a: {openai_chat: {}}}":                                                            "transforms.a.openai_chat.base_url: is required",
		"transforms: {a: {openai_chat: {base_url: '127.0.0.1:1/v1'}}}":                                  "must be an http or https URL",
		"transforms: {a: {openai_chat: {base_url: 'http://me:hunter2@127.0.0.1'}}}":                     "must hold no credentials",
		"transforms: {a: {openai_embeddings: {base_url: 'http://127.0.0.1', api_key_env: sk-hunter2}}}": "and not the key",
		"transforms: {a: {openai_embeddings: {base_url: 'http://127.0.0.1', api_key: hunter2}}}":        "api_key_env",
		"transforms: {a: {openai_embeddings: {base_url: 'http://127.0.0.1', tokens_per_minute: -1}}}":   "tokens_per_minute",
		"transforms: {a: {command: [x], openai_chat: {base_url: 'http://127.0.0.1'}}}":                  "give only one",
		"name: ${NAME}":                       "line 1: ${NAME} has no value",
		"stages: &a [*a]":                     "expected keys and values",
		"stages: [&a {<<: *a}]":               "too many",
		bomb + "}}}]}]":                       "too large",
		"name: " + strings.Repeat("a", 2<<20): "larger than the limit",
	} {
		_, err := load(t, "p.yaml", text, nil)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "p.yaml")
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := load(t, "p.json", "{\n\"stages\": [\n{\"raed\": {}}]}", nil)
	require.ErrorContains(t, err, `line 3: stages[0]: unknown key "raed"; did you mean "read"?`)
}

func TestDurationsInDays(t *testing.T) {
	for text, hours := range map[string]int{"7d": 168, "14days": 336, "1 day": 24, "1d12h": 36, "0d": 0} {
		var duration pipeline.Duration
		require.NoError(t, duration.UnmarshalText([]byte(text)))
		require.Equal(t, hours, int(time.Duration(duration)/time.Hour), text)
	}
	for _, text := range []string{"d", "1.5d", "1d2", "1dx", "999999d"} {
		require.Error(t, new(pipeline.Duration).UnmarshalText([]byte(text)), text)
	}
}

func TestParentOfAFolderThatIsReachedByALink(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	jobs, link := filepath.Join(root, "project", "jobs"), filepath.Join(root, "link")
	require.NoError(t, os.MkdirAll(jobs, 0o777))
	require.NoError(t, os.Symlink(jobs, link))
	require.NoError(t, os.WriteFile(filepath.Join(jobs, "p.yaml"), []byte("stages: [{read: {uri: ../raw}, write: {uri: out}}]"), 0o666))
	t.Chdir(link)
	for _, path := range []string{"p.yaml", filepath.Join(link, "p.yaml"), "../jobs/p.yaml"} {
		file, err := pipeline.Load(path, nil)
		require.NoError(t, err)
		require.Equal(t, pipeline.URIs{filepath.Join(root, "project", "raw")}, file.Pipeline.Stages[0].Read.URI, path)
	}
}

func TestWhatPastingAddsIsNamed(t *testing.T) {
	const clean = "name: a\nstages:\n  - read: {uri: /in}\n    write:\n      uri: /out.lance\n"
	for text, want := range map[string]string{
		"```yaml\n" + clean + "```\n":                                "line 1: this is the fence of a Markdown code block",
		clean + "```\n":                                              "line 6: this is the fence",
		strings.Replace(clean, "      uri", "\turi", 1):              "line 5: the line is indented with a tab",
		strings.Replace(clean, "      uri", "    \turi", 1):          "line 5: the line is indented with a tab",
		strings.ReplaceAll(clean, "  ", "\u00a0\u00a0"):              "line 3: the line holds a no-break space (U+00A0)",
		strings.Replace(clean, "      uri", "      \u00a0uri", 1):    "line 5: the line holds a no-break space",
		strings.Replace(clean, "name: ", "name:\u00a0", 1):           "line 1: the line holds a no-break space",
		strings.Replace(clean, "write", "\u200bwrite", 1):            "line 4: the line holds an invisible character (U+200B)",
		strings.Replace(clean, "a\n", "a\u00a0\n\n\n", 1) + "x: 1\n": `line 8: unknown key "x"`,
	} {
		_, err := load(t, "p.yaml", text, nil)
		require.ErrorContains(t, err, "p.yaml: "+want, text)
	}
	_, err := load(t, "p.json", "```json\n{}\n```", nil)
	require.ErrorContains(t, err, "line 1: this is the fence")
	_, err = load(t, "p.json", "{\n\t“name”: 1}", nil)
	require.ErrorContains(t, err, "line 2: the line holds a curly quote")
}

func TestCSVKeysSurviveTheirJourney(t *testing.T) {
	for spelled, want := range map[string]pipeline.CSV{
		`{null_values: [NULL, null, ~, "", -1], skip_rows: 0, header: false}`: {NullValues: []string{"NULL", "null", "~", "", "-1"}, SkipRows: new(0), Header: new(false)},
		`{null_values: [], quote: none, escape: '\', delimiter: "\t"}`:        {NullValues: []string{}, Quote: "none", Escape: `\`, Delimiter: "\t"},
	} {
		file, err := load(t, "p.yaml", "stages: [{read: {csv: "+spelled+"}}]", nil)
		require.NoError(t, err)
		encoded, err := json.Marshal(file.Pipeline.Stages[0])
		require.NoError(t, err)
		var stage pipeline.Stage
		require.NoError(t, json.Unmarshal(encoded, &stage))
		require.Equal(t, want, stage.Read.CSV)
	}
	_, err := load(t, "p.yaml", "stages: [{read: {csv: {quote: ''}}}]", nil)
	require.ErrorContains(t, err, "csv.quote: is empty")
}
