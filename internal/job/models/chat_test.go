package models

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

func TestChatRequest(t *testing.T) {
	f := newFake(t, func(request) reply {
		return says(`{"why": "(null)", "n": 3.0, "ok": true, "tags": ["a"], "at": {"xy": [1, 2.5], "day": "2020-02-03"}, "none": null, "extra": 1}`)
	})
	o := f.run(texts(t, "hi", nil, ""), askStep, `'params': {'model': 'm', 'system': 'Be {brief}.', 'prompt': 'Rate: {text}', 'body': {'temperature': 0}},
		'outputs': [{'name': 'why', 'type': 'string'}, {'name': 'n', 'type': 'int8'}, {'name': 'ok', 'type': 'bool'}, {'name': 'tags', 'type': 'list<string>'},
		{'name': 'at', 'type': 'struct<xy: fixed_size_list<float32, 2>, day: date32>'}, {'name': 'none', 'type': 'float64'}]`)
	const nulls = "null null null null null null"
	require.Equal(t, []string{`"(null)" 3 true ["a"] {"day":"2020-02-03","xy":[1,2.5]} null`, nulls, nulls}, o.rows)
	require.EqualValues(t, 5, o.Tokens)
	require.Len(t, f.seen(), 1)
	r := f.seen()[0]
	require.Equal(t, "/v1/chat/completions", r.URL.Path)
	require.JSONEq(t, `{"model": "m", "temperature": 0, "messages": [{"role": "system", "content": "Be {brief}."}, {"role": "user", "content": "Rate: hi"}],
		"response_format": {"type": "json_schema", "json_schema": {"name": "row", "strict": true, "schema": {
			"type": "object", "additionalProperties": false, "required": ["why", "n", "ok", "tags", "at", "none"], "properties": {
				"why": {"type": "string"}, "n": {"type": "integer"}, "ok": {"type": "boolean"}, "none": {"type": "number"},
				"tags": {"type": "array", "items": {"type": "string"}},
				"at": {"type": "object", "additionalProperties": false, "required": ["xy", "day"], "properties": {
					"xy": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}, "day": {"type": "string", "format": "date"}}}}}}}}`, r.raw)
	require.Regexp(t, `"why":\{.*"n":\{.*"ok":\{`, r.raw, "a model writes the fields in this order")

	verbatim := newFake(t, func(request) reply { return says("Just words.") })
	o = verbatim.run(texts(t, "hi"), askStep, "'params': {'model': 'm', 'body': {'response_format': null}}, 'outputs': [{'name': 'out', 'type': 'string'}]")
	require.Equal(t, []string{`"Just words."`}, o.rows)
	require.JSONEq(t, `{"model": "m", "messages": [{"role": "user", "content": "hi"}]}`, verbatim.seen()[0].raw)
}

func TestPromptsAreFilledOnce(t *testing.T) {
	input := table(t, `[{"a": "{b} $1 %s", "b": "{a}", "tags": ["x"]}]`, "a string", "b string", "n int8", "tags list<string>")
	for template, want := range map[string]string{
		"{a}|{b}|{a}":                  "{b} $1 %s|{a}|{b} $1 %s",
		"{{a}} {{c}} {b}":              "{a} {c} {a}",
		`Like {"k": {"j": 1}} {}: {b}`: `Like {"k": {"j": 1}} {}: {a}`,
		`{"k": {tags}}, [{n}]`:         `{"k": ["x"]}, []`,
	} {
		p, err := parsePrompt(template, input.Schema().Fields(), true)
		require.NoError(t, err)
		require.Equal(t, want, p.text(input, 0))
	}
}

func TestBinaryInputsAreImages(t *testing.T) {
	encode := func(data string) string { return base64.StdEncoding.EncodeToString([]byte(data)) }
	png, jpeg := encode("\x89PNG\r\n\x1a\n..."), encode("\xff\xd8\xff...")
	f := newFake(t, either)
	input := table(t, fmt.Sprintf(`[{"image": %q, "frames": [null, %q]}, {"image": "", "frames": []}, {"image": %q}]`, png, jpeg, encode("words")),
		"image large_binary", "frames list<binary>")
	o := f.run(input, askStep, keeping, oneByOne, "'inputs': ['image', 'frames'], 'params': {'model': 'm', 'prompt': 'Count the cats.'}")
	require.Equal(t, []string{"1 null", "null null"}, o.rows[:2])
	require.Contains(t, o.rows[2], "must be an image")
	content, _ := json.Marshal(f.seen()[0].Messages[0].Content)
	require.JSONEq(t, fmt.Sprintf(`[{"type": "text", "text": "Count the cats."}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,%s"}},
		{"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,%s"}}]`, png, jpeg), string(content))
}

func TestAnswersThatFailTheirRow(t *testing.T) {
	for _, c := range []struct {
		cause string
		out   reply
		asked int
	}{
		{"cut off", answer(object{"content": `{"out": 1}`}, "length"), 1},
		{"content filter", answer(object{"content": nil}, "content_filter"), 1},
		{"refused: I cannot", answer(object{"content": nil, "refusal": "I cannot"}, "stop"), 1},
		{"exceeds the context", reply{400, `{"error": {"code": 400, "message": "exceeds the context"}}`, nil}, 1},
		{"is empty", says(""), 4},
		{"no choice", reply{200, `{"choices": []}`, nil}, 4},
		{"not a JSON object: Sure!", says(`Sure! {"out": 1}`), 4},
		{"not a JSON object", says(`{"out": 1} {"out": 2}`), 4},
		{"not a JSON object: null", says("null"), 4},
		{"is missing", says(`{"Out": 1}`), 4},
		{"not of the type int64", says(`{"out": "1"}`), 4},
		{"not of the type int64", says(`{"out": 1.5}`), 4},
		{"not of the type int64", says(`{"out": 9223372036854775808}`), 4},
		{"not of the type int64", says(`{"out": [1]}`), 4},
	} {
		asked := 0
		o := newFake(t, func(r request) reply {
			if !r.says("bad") {
				return either(r)
			}
			asked++
			return c.out
		}).run(texts(t, "a", "bad", "b"), askStep, keeping)
		require.Equal(t, []string{"1 null", "1 null"}, []string{o.rows[0], o.rows[2]})
		require.Regexp(t, "^null .*"+c.cause, o.rows[1])
		require.Equal(t, c.asked, asked, c.cause)
	}
}

func TestMistakesSendNothing(t *testing.T) {
	f := newFake(t, either)
	input := table(t, `[{"text": "a", "n": 1, "data": "AA=="}]`, "text string", "n int8", "data binary")
	for _, c := range []struct{ transform, change, want string }{
		{embedStep, "'params': {}", "params.model is required"},
		{embedStep, "'params': {'model': 5}", "params.model must be text"},
		{embedStep, "'params': {'model': 'm', 'base_url': 'http://127.0.0.1:1'}", "the endpoint is set in the worker's declaration"},
		{askStep, "'params': {'model': 'm', 'api_key_env': 'HOME'}", `unknown key "api_key_env"`},
		{embedStep, "'params': {'model': 'm', 'system': 's'}", `unknown key "system"`},
		{askStep, "'params': {'model': 'm', 'dimensions': 2}", `unknown key "dimensions"`},
		{embedStep, "'params': {'model': 'm', 'dimensions': 0}", "must be positive"},
		{embedStep, "'params': {'model': 'm', 'dimensions': 3}", "dimensions is 3, but"},
		{askStep, "'params': {'model': 'm', 'body': {'stream': true}}", `cannot set "stream"`},
		{embedStep, "'outputs': [{'name': 'v', 'type': 'list<int8>'}]", "one column of vectors"},
		{embedStep, "'inputs': ['text', 'n']", "several inputs"},
		{askStep, "'inputs': ['text', 'n']", "several inputs"},
		{embedStep, "'inputs': ['n']", "is int8, and not text"},
		{embedStep, "'inputs': ['data']", "CAST(data AS string)"},
		{askStep, "'inputs': ['data'], 'params': {'model': 'm', 'prompt': '{data}'}", "sent as an image"},
		{askStep, "'params': {'model': 'm', 'prompt': '{txt}'}", `did you mean "text"`},
		{askStep, "'params': {'model': 'm', 'prompt': 'Rate it.'}", "names no input"},
		{askStep, "'batch_size': 2", "each row is one request"},
		{askStep, "'outputs': []", "outputs are required"},
		{askStep, "'outputs': [{'name': 'v', 'type': 'list<binary>'}]", "cannot be asked for binary"},
	} {
		err := f.try(input, c.transform, c.change, skipping).err
		require.ErrorContains(t, err, c.want)
		require.True(t, failure.Invalid.Is(err), c.want)
	}
	require.Empty(t, f.seen())
}
