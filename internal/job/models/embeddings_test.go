package models

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

func TestEmbeddingsRequest(t *testing.T) {
	f := newFake(t, plainVectors)
	o := f.run(texts(t, "ab", nil, "", "c"), embedStep)
	require.Equal(t, []string{"[2,97]", "null", "null", "[1,99]"}, o.rows)
	require.EqualValues(t, 4, o.Tokens)
	require.Equal(t, "/v1/embeddings", f.seen()[0].URL.Path)
	require.JSONEq(t, `{"model": "m", "input": ["ab", "c"], "encoding_format": "base64"}`, f.seen()[0].raw)

	require.Equal(t, []string{"null", "null"}, f.run(texts(t, nil, ""), embedStep).rows)
	require.Len(t, f.seen(), 1)

	f.run(table(t, `[{"title": "T", "n": 5}]`, "title string", "n int8"), embedStep,
		"'inputs': ['title', 'n'], 'params': {'model': 'm', 'dimensions': 2, 'prompt': 'passage: {title} {n}', 'body': {'input_type': 'document', 'encoding_format': null}}")
	require.JSONEq(t, `{"model": "m", "input": ["passage: T 5"], "dimensions": 2, "input_type": "document"}`, f.seen()[1].raw)

	long := strings.Repeat("é", 1<<20)
	f.run(texts(t, long), embedStep)
	require.True(t, f.seen()[2].Input[0] == long, "nothing is cut")
}

func TestTypesOfTextAndVector(t *testing.T) {
	f := newFake(t, plainVectors)
	for text, vector := range map[string]string{
		"large_string": "list<float32>", "dictionary<int8, string>": "fixed_size_list<float16, 2>", "string": "large_list<float64>",
	} {
		o := f.run(table(t, `[{"text": "ab"}, {}]`, "text "+text), embedStep, "'inputs': [], 'outputs': [{'name': 'v', 'type': '"+vector+"'}]")
		require.Equal(t, []string{"[2,97]", "null"}, o.rows, vector)
	}
}

func TestDialects(t *testing.T) {
	asFloats := func(r request) request {
		r.Encoding = ""
		return r
	}
	for name, serve := range map[string]func(request) reply{
		"OpenAI, over its limit of tokens": func(r request) reply {
			if len(r.raw) > 4000 {
				return openAIError(400, "max_tokens_per_request", "Requested too many tokens")
			}
			return vectors(r)
		},
		"OpenAI, over a minute's allowance": func(r request) reply {
			if len(r.Input) > 50 {
				return openAIError(429, "rate_limit_exceeded", "Request too large for m on tokens per min")
			}
			return vectors(r)
		},
		"llama.cpp, while loading": func(r request) reply {
			if r.n < 2 {
				return reply{503, `{"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}`, nil}
			}
			return vectors(r)
		},
		"Ollama, with a full queue": func(r request) reply {
			if r.n%2 == 0 {
				return reply{503, `{"error": "server busy"}`, nil}
			}
			return vectors(asFloats(r))
		},
		"TEI": func(r request) reply {
			switch {
			case r.n == 3:
				return reply{429, `{"message": "Model is overloaded", "code": 429, "type": "Overloaded"}`, nil}
			case len(r.raw) > 6000:
				return reply{413, "length limit exceeded", nil}
			case len(r.Input) > 32:
				return reply{422, `{"message": "batch size > maximum allowed batch size 32", "code": 422}`, nil}
			}
			return vectors(r)
		},
		"vLLM": func(r request) reply {
			if r.says("dimensions") {
				return reply{400, `{"object": "error", "message": "does not support matryoshka representation"}`, nil}
			}
			return vectors(r)
		},
		"Gemini": func(r request) reply {
			if len(r.Input) > 100 || r.Encoding == "base64" {
				return reply{400, `[{"error": {"code": 400, "message": "Invalid argument", "status": "INVALID_ARGUMENT"}}]`, nil}
			}
			return vectors(r, func(item object) {
				if item["index"] == 0 {
					delete(item, "index")
				}
			})
		},
		"Voyage": func(r request) reply {
			if r.Encoding == "float" || len(r.Input) > 64 {
				return reply{400, `{"detail": "not accepted"}`, nil}
			}
			out := vectors(r)
			delete(out.body.(object)["usage"].(object), "prompt_tokens")
			return out
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, policy := range []string{"", skipping} {
				values, want := manyTexts(150)
				o := newFake(t, serve).run(texts(t, values...), embedStep, "'batch_size': 120", oneByOne, policy)
				require.Equal(t, want, o.rows)
				require.EqualValues(t, 300, o.Tokens, "no row is paid for twice")
			}
		})
	}
}

func TestALimitIsLearned(t *testing.T) {
	f := newFake(t, func(r request) reply {
		if len(r.Input) > 8 {
			return openAIError(422, "", "too many")
		}
		return vectors(r)
	})
	input := texts(t, slices.Repeat([]any{"a"}, 320)...)
	f.run(input, embedStep, oneByOne)
	before := len(f.seen())
	f.run(input, embedStep)
	require.Len(t, f.seen(), before+40)
}

func TestKnownLimitsAreKept(t *testing.T) {
	f := newFake(t, plainVectors)
	f.run(texts(t, slices.Repeat([]any{"a"}, 2049)...), embedStep, "'batch_size': 4000")
	f.run(texts(t, strings.Repeat("a", 500_000), strings.Repeat("b", 500_000)), embedStep)
	var sizes []int
	for _, r := range f.seen() {
		sizes = append(sizes, len(r.Input))
	}
	require.Equal(t, []int{1024, 1025, 1, 1}, sizes)
}

func TestOneBadText(t *testing.T) {
	for cause, refuse := range map[string]func(request) reply{
		"answered 400: maximum context length": func(request) reply { return openAIError(400, "", "maximum context length") },
		"answered 429: Request too large":      func(request) reply { return openAIError(429, "rate_limit_exceeded", "Request too large") },
		"answered 500: input is too large": func(request) reply {
			return reply{500, `{"error": {"code": 500, "message": "input is too large"}}`, nil}
		},
		"answered 424: the model failed": func(request) reply { return reply{424, `{"message": "the model failed"}`, nil} },
		"answered 400: too long":         func(request) reply { return reply{400, `{"detail": "too long"}`, nil} },
		"holds NaN": func(r request) reply {
			return vectors(r, func(item object) {
				if r.Input[item["index"].(int)] == "bad" {
					item["embedding"] = []any{1, nil}
				}
			})
		},
	} {
		t.Run(cause, func(t *testing.T) {
			f := newFake(t, func(r request) reply {
				if r.says("bad") {
					return refuse(r)
				}
				return vectors(r)
			})
			values, want := manyTexts(20)
			input := texts(t, slices.Insert(values, 13, "bad")...)
			o := f.try(input, embedStep)
			require.ErrorContains(t, o.err, `row 13 (text="bad")`)
			require.ErrorContains(t, o.err, cause)
			require.Equal(t, want[:13], o.rows)

			o = f.run(input, embedStep, skipping)
			require.Equal(t, want, o.rows)
			require.Contains(t, o.FirstErrors[0], cause)
			require.LessOrEqual(t, o.Tokens, int64(2*(21+1)), "one good row may be asked for again, to see that the model works")
		})
	}
}

func TestRepliesThatMakeNoSense(t *testing.T) {
	for cause, serve := range map[string]func(request) reply{
		"returned 0 vectors for 1": func(request) reply { return reply{200, `{"data": []}`, nil} },
		"index 7":                  func(r request) reply { return vectors(r, func(item object) { item["index"] = 7 }) },
		"empty vector":             func(r request) reply { return vectors(r, func(item object) { item["embedding"] = nil }) },
		"OpenAI's form: {":         func(r request) reply { return vectors(r, func(item object) { item["embedding"] = "AAA=" }) },
		"OpenAI's form: <html>":    func(request) reply { return reply{200, "<html>", nil} },
		"form: upstream failed":    func(request) reply { return openAIError(200, "", "upstream failed") },
	} {
		require.ErrorContains(t, newFake(t, serve).try(texts(t, "a"), embedStep).err, cause)
	}

	withoutIndex := newFake(t, func(r request) reply { return vectors(r, func(item object) { delete(item, "index") }) })
	require.Equal(t, []string{"[1,97]", "[1,98]"}, withoutIndex.run(texts(t, "a", "b"), embedStep).rows, "the order is never guessed")

	const three = "'outputs': [{'name': 'v', 'type': 'fixed_size_list<float32, 3>'}]"
	for cause, params := range map[string]string{"returns vectors of 2, but": "", "ignores params.dimensions": "'params': {'model': 'm', 'dimensions': 3}"} {
		err := newFake(t, plainVectors).try(texts(t, "a"), embedStep, three, params, skipping).err
		require.ErrorContains(t, err, cause)
		require.True(t, failure.Transform.Is(err))
	}
}

func TestSeveralRequestsAreInFlight(t *testing.T) {
	var all sync.WaitGroup
	all.Add(defaultConcurrency)
	f := newFake(t, func(r request) reply {
		all.Done()
		all.Wait()
		return vectors(r)
	})
	values, want := manyTexts(defaultConcurrency * defaultInputs)
	require.Equal(t, want, f.run(texts(t, values...), embedStep).rows)
}

func TestAMoodyServerChangesNoRow(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var values []any
		var want []string
		for i := range 1 + rng.IntN(150) {
			switch text := fmt.Sprint(i, strings.Repeat("a", rng.IntN(50))); rng.IntN(12) {
			case 0:
				values, want = append(values, nil), append(want, "null")
			case 1:
				values = append(values, "bad")
			default:
				values, want = append(values, text), append(want, fmt.Sprintf("[%d,%d]", len(text), text[0]))
			}
		}
		limit, moods := 1+rng.IntN(40), rng.Perm(97)
		var charged atomic.Int64
		o := newFake(t, func(r request) reply {
			switch mood := moods[r.n%len(moods)]; {
			case mood < 20:
				return []reply{openAIError(429, "rate_limit_exceeded", "", "Retry-After-Ms", "1"), {status: -1}, {500, "", nil}, {503, "", nil}}[mood%4]
			case len(r.Input) > limit || r.says("bad"):
				return openAIError(400, "", "no")
			}
			charged.Add(2 * int64(len(r.Input)))
			return vectors(r)
		}).run(texts(t, values...), embedStep, skipping, fmt.Sprint("'retry': {'attempts': 12, 'backoff': '1ms'}, 'batch_size': ", 1+rng.IntN(64)))
		require.Equal(t, want, o.rows, seed)
		require.Equal(t, charged.Load(), o.Tokens, seed)
	}
}
