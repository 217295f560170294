package models

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

func either(r request) reply {
	if r.Messages != nil {
		return says(`{"out": 1}`)
	}
	return vectors(r)
}

func TestRepliesThatFailTheStageAtOnce(t *testing.T) {
	for cause, out := range map[string]reply{
		"the quota is spent":                 openAIError(429, "insufficient_quota", "You exceeded your current quota", "Retry-After", "1"),
		"name its variable in api_key_env":   openAIError(401, "invalid_api_key", "Incorrect API key provided"),
		"answered 403: Forbidden":            {403, "", nil},
		"not found (check params.model":      {404, `{"error": {"message": "model \"m\" not found", "code": null}}`, nil},
		"answered 501: Start it with a flag": {501, `{"error": {"code": 501, "message": "Start it with a flag"}}`, nil},
	} {
		for _, members := range [][]string{{embedStep}, {embedStep, skipping}, {askStep, keeping}} {
			f := newFake(t, func(request) reply { return out })
			err := f.try(texts(t, "a", "b", "c"), append(members, oneByOne)...).err
			require.ErrorContains(t, err, cause)
			require.True(t, failure.Transform.Is(err), "it is not retried")
			require.Len(t, f.seen(), 1)
		}
	}
}

func TestRepliesThatPass(t *testing.T) {
	for _, status := range []int{408, 409, 500, 502, 503, 504, -1} {
		for _, members := range [][]string{{embedStep}, {askStep, skipping}} {
			f := newFake(t, func(r request) reply {
				if r.n < 3 {
					return reply{status, "<html>sorry</html>", nil}
				}
				return either(r)
			})
			require.Len(t, f.run(texts(t, "a"), members...).rows, 1, status)
			require.Len(t, f.seen(), 4, "the library adds no retries of its own")
		}
	}
}

func TestThrottlingUsesNoAttemptAndMakesNoBadRow(t *testing.T) {
	for _, out := range []reply{
		openAIError(429, "rate_limit_exceeded", "Rate limit reached"), openAIError(429, "rate_limit_exceeded", "", "Retry-After", "0.001"),
		{503, "", []string{"Retry-After-Ms", "1"}},
	} {
		for _, transform := range []string{embedStep, askStep} {
			f := newFake(t, func(r request) reply {
				if r.n < 6 {
					return out
				}
				return either(r)
			})
			require.Len(t, f.run(texts(t, "a", "b"), transform, skipping, "'retry': {'attempts': 1, 'backoff': '1ms'}").rows, 2)
		}
	}
}

func TestWaitsInHeaders(t *testing.T) {
	header := func(pairs ...string) http.Header {
		h := http.Header{}
		for pair := range slices.Chunk(pairs, 2) {
			h.Set(pair[0], pair[1])
		}
		return h
	}
	require.Equal(t, 20*time.Millisecond, retryAfter(header("Retry-After-Ms", "20", "Retry-After", "1")))
	require.Equal(t, 1500*time.Millisecond, retryAfter(header("Retry-After", "1.5")))
	require.Equal(t, time.Hour, retryAfter(header("Retry-After", "1e300")))
	require.InDelta(t, 30, retryAfter(header("Retry-After", time.Now().Add(30*time.Minute).UTC().Format(http.TimeFormat))).Minutes(), 5)
	for _, useless := range []string{"", "soon", "-1", "NaN", "Mon, 02 Jan 2006 15:04:05 GMT"} {
		require.Zero(t, retryAfter(header("Retry-After", useless)), useless)
	}
	limits := header("x-ratelimit-remaining-requests", "5", "x-ratelimit-reset-requests", "1s", "x-ratelimit-remaining-tokens", "100", "x-ratelimit-reset-tokens", "6m0s")
	require.Zero(t, exhaustedFor(limits, 100))
	require.Equal(t, 6*time.Minute, exhaustedFor(limits, 101))
	limits.Set("x-ratelimit-remaining-requests", "0")
	require.Equal(t, time.Second, exhaustedFor(limits, 1))
}

func TestAnOutageMakesNoBadRow(t *testing.T) {
	down, busy := newFake(t, either), newFake(t, func(request) reply { return reply{503, "", nil} })
	down.Close()
	for cause, f := range map[string]*fake{"no answer from": down, "answered 503": busy} {
		o := f.try(texts(t, "a", "b"), embedStep, keeping)
		require.ErrorContains(t, o.err, cause)
		_, isPermanent := failure.KindOf(o.err)
		require.False(t, isPermanent)
		require.Empty(t, o.rows)
	}
	require.Len(t, busy.seen(), 4)
}

func TestBlankRowsDoNotVouchForAModel(t *testing.T) {
	broken := newFake(t, func(request) reply { return openAIError(400, "", "unknown field") })
	for _, transform := range []string{embedStep, askStep} {
		require.ErrorContains(t, broken.run(texts(t, nil, "a", "", "b"), transform, skipping).Err(0), "failed on every row (2)")
	}
	breaks := newFake(t, func(r request) reply {
		if r.n > 0 {
			return reply{500, "", nil}
		}
		return vectors(r)
	})
	require.ErrorContains(t, breaks.try(texts(t, nil, "a", "b", "c"), embedStep, skipping, oneByOne, "'batch_size': 2").err, "has stopped working")
}

func TestTheKeyGoesOnlyToItsEndpoint(t *testing.T) {
	const key = "dummy/key-123"
	t.Setenv("MY_KEY", key+"\n")
	other := newFake(t, either)
	for _, name := range []string{"OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"} {
		t.Setenv(name, "unasked")
	}
	t.Setenv("OPENAI_BASE_URL", other.URL)

	for _, c := range []struct{ base, variable, url, bearer, azure string }{
		{"/v1/", "", "/v1/embeddings", "", ""},
		{"", "UNSET_KEY", "/embeddings", "", ""},
		{"/v1beta/openai", "MY_KEY", "/v1beta/openai/embeddings", "Bearer " + key, ""},
		{"/openai/v1", "MY_KEY", "/openai/v1/embeddings", "Bearer " + key, key},
		{"/openai/deployments/d?api-version=1", "MY_KEY", "/openai/deployments/d/embeddings?api-version=1", "Bearer " + key, key},
	} {
		f := newFake(t, either)
		f.endpoint.BaseURL, f.endpoint.APIKeyEnv = f.URL+c.base, c.variable
		f.run(texts(t, "a"), embedStep)
		r := f.seen()[0]
		require.Equal(t, []string{c.url, c.bearer, c.azure}, []string{r.URL.String(), r.Header.Get("Authorization"), r.Header.Get("api-key")})
		require.NotContains(t, fmt.Sprint(r.Header), "unasked")
	}

	echo := strings.Repeat("x", maxQuotedBytes/2-5) + key + strings.Repeat("x", 1000)
	for _, out := range []reply{
		openAIError(401, "", "Incorrect key "+key), openAIError(400, "", echo), {500, `["dummy\/key-123"]`, nil}, {200, key, nil}, says(key),
		{307, "", []string{"Location", other.URL + "/" + key}}, {status: -1},
	} {
		f := newFake(t, func(request) reply { return out })
		f.endpoint.BaseURL, f.endpoint.APIKeyEnv = f.URL+"/v1?code=dummy", "MY_KEY"
		err := f.try(texts(t, "a"), askStep).err
		require.Error(t, err)
		require.NotContains(t, fmt.Sprintf("%+v %s", err, &f.log), "dummy")
	}
	require.Empty(t, other.seen())
}

func TestAnUntrustedServerFailsAtOnce(t *testing.T) {
	f, untrusted := newFake(t, either), httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	f.endpoint.BaseURL = untrusted.URL
	err := f.try(texts(t, "a"), embedStep, skipping).err
	require.ErrorContains(t, err, "certificate")
	require.True(t, failure.Transform.Is(err))
}
