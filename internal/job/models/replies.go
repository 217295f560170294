package models

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/transform"
)

const maxQuotedBytes = 300

// rejection says that a server will not take a request as it is. It may take a part.
type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

func isRejection(err error) bool {
	_, found := errors.AsType[rejection](err)
	return found
}

// refused says what a status other than 200 calls for.
func (c *client) refused(path string, response *http.Response, body []byte) error {
	status, problem := response.StatusCode, parseProblem(body)
	err := fmt.Errorf("%s/%s answered %d: %s", c.shown, path, status, cmp.Or(c.quote(problem.message), http.StatusText(status)))
	wait := retryAfter(response.Header)
	switch status {
	case http.StatusTooManyRequests:
		if problem.isQuota {
			return hopeless("the quota is spent: %w", err)
		} else if strings.Contains(strings.ToLower(problem.message), "request too large") {
			return rejection{badRow("%w", err)}
		}
		c.pacer.hold(wait)
		return transform.RetryAfter(err, wait)
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return rejection{badRow("%w", err)}
	case http.StatusInternalServerError:
		if strings.Contains(problem.message, "too large to process") { // llama.cpp, of an overlong input
			return rejection{badRow("%w", err)}
		}
	case http.StatusUnauthorized, http.StatusForbidden:
		return hopeless("%w (%s)", err, c.keyAdvice())
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return hopeless("%w (check params.model, and base_url, which usually ends in /v1)", err)
	case http.StatusPaymentRequired, http.StatusProxyAuthRequired, http.StatusGone, http.StatusNotImplemented:
		return hopeless("%w", err)
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		if wait > 0 {
			return transform.RetryAfter(err, wait)
		}
		return fatal.Outage(err)
	}
	if status/100 == 3 {
		return hopeless("%s/%s answered %d, and redirects are not followed, so that rows and the key go only to base_url", c.shown, path, status)
	}
	return err // this may yet be one row's fault
}

func (c *client) keyAdvice() string {
	switch {
	case c.endpoint.APIKeyEnv == "":
		return "no key was sent: name its variable in api_key_env"
	case c.key == "":
		return "no key was sent: the variable that api_key_env names is not set on this worker"
	}
	return "check the key in the variable that api_key_env names"
}

// unanswered explains a request that got no whole reply.
func (c *client) unanswered(path string, cause error) error {
	if request, ok := errors.AsType[*url.Error](cause); ok {
		cause = request.Err // without the URL's query
	}
	err := fmt.Errorf("no answer from %s/%s: %s", c.shown, path, c.quote(fmt.Sprint(cause)))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](cause); untrusted || errors.Is(cause, http.ErrSchemeMismatch) {
		return hopeless("%w", err)
	}
	if op, ok := errors.AsType[*net.OpError](cause); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return fatal.Outage(err)
	}
	return err
}

// quote makes what a server said fit for an error, which is logged and stored: one short line, without the key.
func (c *client) quote(said string) string {
	if c.key != "" {
		escaped, _ := json.Marshal(c.key)
		inJSON := strings.Trim(string(escaped), `"`)
		said = strings.NewReplacer(c.key, "[key]", inJSON, "[key]", strings.ReplaceAll(inJSON, "/", `\/`), "[key]", url.QueryEscape(c.key), "[key]").Replace(said)
	}
	return strings.ToValidUTF8(text.Shorten(strings.Join(strings.Fields(said), " "), maxQuotedBytes), "?")
}

type problem struct {
	message string
	isQuota bool
}

// parseProblem reads any server's form of an error. If none fits, the message is the body.
func parseProblem(body []byte) problem {
	var value any
	_ = json.Unmarshal(body, &value)
	if list, _ := value.([]any); len(list) == 1 { // Gemini
		value = list[0]
	}
	fields, _ := value.(map[string]any)
	if inner, nested := fields["error"].(map[string]any); nested {
		fields = inner
	}
	field := func(name string) string {
		s, _ := fields[name].(string)
		return s
	}
	const quota = "insufficient_quota"
	return problem{cmp.Or(field("message"), field("detail"), field("error"), string(body)), field("code") == quota || field("type") == quota}
}

// retryAfter returns the wait that a reply asks for, or 0.
func retryAfter(header http.Header) time.Duration {
	for _, h := range []struct {
		name string
		unit time.Duration
	}{{"Retry-After-Ms", time.Millisecond}, {"Retry-After", time.Second}} {
		if n, err := strconv.ParseFloat(header.Get(h.name), 64); err == nil && n > 0 {
			return time.Duration(min(n*float64(h.unit), float64(time.Hour)))
		}
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return min(max(time.Until(date), 0), time.Hour)
	}
	return 0
}

// exhaustedFor returns how long a server says that it has no allowance for another request of this many tokens.
func exhaustedFor(header http.Header, tokens int64) (wait time.Duration) {
	for what, needed := range map[string]int64{"Requests": 1, "Tokens": tokens} {
		left, err := strconv.ParseInt(header.Get("X-Ratelimit-Remaining-"+what), 10, 64)
		if reset, _ := time.ParseDuration(header.Get("X-Ratelimit-Reset-" + what)); err == nil && left >= 0 && left < needed {
			wait = max(wait, reset)
		}
	}
	return wait
}
