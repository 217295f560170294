// Package models holds the built-in transforms, which call a server that speaks OpenAI's protocol.
//
// They say what each reply means. Retrying, waiting and finding a bad row are left to the steps, as for any transform.
package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

const (
	// defaultConcurrency is the requests in flight for each shard.
	defaultConcurrency = 8
	// bytesPerToken errs on the safe side, since four overruns on code.
	bytesPerToken = 3
	maxReplyBytes = 1 << 30
)

// client is one declaration on one worker. All steps and shards that name it share its pace.
type client struct {
	// Transform is nil, and lets what embeds a client into a registry.
	transform.Transform
	endpoint pipeline.Endpoint
	api      openai.Client
	// shown is the base URL without its query, which may hold a secret.
	shown string
	key   string
	pacer *pacer
	err   error // of the declaration
}

func newClient(endpoint pipeline.Endpoint) *client {
	c := &client{endpoint: endpoint, key: strings.TrimSpace(os.Getenv(endpoint.APIKeyEnv)), pacer: newPacer(endpoint)}
	base, err := url.Parse(endpoint.BaseURL)
	if err != nil || base.Host == "" {
		c.err = errors.New("its declaration has no usable base_url")
		return c
	}
	if strings.ContainsFunc(c.key, unicode.IsControl) {
		c.err = errors.New("the variable that api_key_env names holds a line break or another control character")
	}
	query := base.Query()
	base.RawQuery, base.Fragment = "", ""
	c.shown = strings.TrimSuffix(base.String(), "/")

	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 4096, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: 30 * time.Second}
	// openai.NewClient is avoided: it would send OPENAI_API_KEY and the like to any server, and link every service.
	c.api.Options = []option.RequestOption{
		option.WithBaseURL(c.shown + "/"), option.WithMaxRetries(0),
		option.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}),
	}
	for name, values := range query {
		for _, value := range values {
			c.api.Options = append(c.api.Options, option.WithQueryAdd(name, value))
		}
	}
	if c.key != "" {
		c.api.Options = append(c.api.Options, option.WithAPIKey(c.key))
		// Azure wants the key here. Others with such a path want the usual header.
		if strings.HasSuffix(c.shown, "/openai/v1") || strings.Contains(c.shown, "/openai/deployments/") {
			c.api.Options = append(c.api.Options, option.WithHeader("api-key", c.key))
		}
	}
	return c
}

// usage is the part that all replies share.
type usage struct {
	Usage struct {
		Prompt     int64 `json:"prompt_tokens"`
		Completion int64 `json:"completion_tokens"`
		Total      int64 `json:"total_tokens"`
	} `json:"usage"`
	// Error is how some proxies fail, with the status 200.
	Error any `json:"error"`
}

func (u *usage) common() *usage { return u }

// post makes one request, when its turn has come. Guess is the tokens that it may take.
func (c *client) post(ctx context.Context, path string, body map[string]any, guess int64, reply interface{ common() *usage }) error {
	if err := c.pacer.wait(ctx, guess); err != nil {
		return err
	}
	var response *http.Response
	if err := c.api.Post(ctx, path, body, &response); response == nil {
		return c.unanswered(path, err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return c.unanswered(path, err)
	}
	c.pacer.hold(exhaustedFor(response.Header, guess))
	if response.StatusCode != http.StatusOK {
		c.pacer.correct(-guess)
		return c.refused(path, response, data)
	}
	if err := json.Unmarshal(data, reply); err != nil || reply.common().Error != nil {
		return fmt.Errorf("%s/%s gave no answer in OpenAI's form: %s", c.shown, path, c.quote(parseProblem(data).message))
	}
	used := reply.common().Usage
	if tokens := cmp.Or(used.Total, used.Prompt+used.Completion); tokens > 0 {
		c.pacer.correct(tokens - guess)
		builtin.AddTokens(ctx, tokens)
	}
	return nil
}

// badRow is a failure that one row causes, and will cause again.
func badRow(format string, args ...any) error { return failure.Transform.Errorf(format, args...) }

// hopeless fails the stage at once, even if it tolerates bad rows.
func hopeless(format string, args ...any) error { return fatal.Contractf(format, args...) }
