package s3test

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/require"
)

// Request is what the proxy tells of a request.
type Request struct {
	Method      string
	Key         string // without the bucket
	Conditional bool   // a create-if-absent
	Query       url.Values
}

// IsPart reports whether the request carries a part of a multipart upload.
func (r Request) IsPart() bool { return r.Method == http.MethodPut && r.Query.Has("partNumber") }

// IsCompletion reports whether the request completes a multipart upload.
func (r Request) IsCompletion() bool { return r.Method == http.MethodPost && r.Query.Has("uploadId") }

// IsProbe reports whether the request belongs to lanceflow's check that the store honours conditions.
func (r Request) IsProbe() bool { return strings.Contains("/"+r.Key, "/.tmp-") }

// IsCommit reports whether the request creates a Lance manifest.
func (r Request) IsCommit() bool { return r.Conditional && strings.HasSuffix(r.Key, ".manifest") }

// Fault is what happens to a request.
type Fault int

// The faults.
const (
	None            Fault = iota
	DropRequest           // the connection breaks, and the server sees nothing
	DropReply             // the server acts, and then the connection breaks
	CutReply              // the reply breaks off halfway through its body
	Conflict              // 409 ConditionalRequestConflict
	SlowDown              // 503 SlowDown
	Deny                  // 403 AccessDenied
	IgnoreCondition       // the server does not see If-None-Match
)

// Rule picks a request's fault. Rules run concurrently, and may sleep or block to delay the request.
type Rule func(Request) Fault

// Times gives the fault to the first n requests that match, or to all of them if n is negative.
func Times(n int, fault Fault, match func(Request) bool) Rule {
	var mu sync.Mutex
	return func(r Request) Fault {
		mu.Lock()
		defer mu.Unlock()
		if n == 0 || !match(r) {
			return None
		}
		n--
		return fault
	}
}

// Latency delays every request.
func Latency(d time.Duration) Rule {
	return func(Request) Fault { time.Sleep(d); return None }
}

// Flaky gives this share of the requests a fault that a client should survive.
func Flaky(seed uint64, share float64) Rule {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	return func(r Request) Fault {
		faults := []Fault{DropRequest, DropReply, SlowDown}
		switch {
		case r.Conditional:
			faults = append(faults, Conflict)
		case r.Method == http.MethodGet:
			faults = append(faults, CutReply)
		case r.Query.Has("uploads"):
			faults = []Fault{DropRequest, SlowDown} // a lost reply would leave an empty upload that nobody knows of
		}
		mu.Lock()
		defer mu.Unlock()
		if rng.Float64() >= share {
			return None
		}
		return faults[rng.IntN(len(faults))]
	}
}

// Proxy stands between a client and the server, on loopback.
type Proxy struct {
	Endpoint
	forward *httputil.ReverseProxy

	mu               sync.Mutex
	rules            []Rule
	requests         []Request
	faults           int
	parts, peakParts int
}

// Proxy starts a proxy that lasts until the test ends. The first rule to pick a fault decides.
func (s *Server) Proxy(t testing.TB, rules ...Rule) *Proxy {
	t.Helper()
	upstream, err := url.Parse(string(s.Endpoint))
	require.NoError(t, err)
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	p := &Proxy{rules: rules, forward: &httputil.ReverseProxy{
		// The Host header stays, because it is signed.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = upstream.Scheme, upstream.Host },
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	}}
	server := httptest.NewServer(p)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	p.Endpoint = Endpoint(server.URL)
	return p
}

// SetRules replaces the rules.
func (p *Proxy) SetRules(rules ...Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = rules
}

// Requests returns the requests so far that match, or all of them if match is nil.
func (p *Proxy) Requests(match func(Request) bool) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r Request) bool { return match != nil && !match(r) })
}

// Faults returns how many faults have been injected.
func (p *Proxy) Faults() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.faults
}

// PeakParts returns the most parts that have been in flight at once, counting those that a rule delays.
func (p *Proxy) PeakParts() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.peakParts
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	request := Request{r.Method, key, r.Method != http.MethodGet && r.Header.Get("If-None-Match") == "*", r.URL.Query()}
	if request.IsPart() {
		// The part is counted out before the client hears of it, and so before its successor starts.
		reply := httptest.NewRecorder()
		func() {
			p.countParts(1)
			defer p.countParts(-1)
			p.serve(reply, r, p.decide(request))
		}()
		replay(w, reply, reply.Body.Len())
		return
	}
	p.serve(w, r, p.decide(request))
}

func (p *Proxy) countParts(change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.parts += change
	p.peakParts = max(p.peakParts, p.parts)
}

func (p *Proxy) decide(request Request) Fault {
	p.mu.Lock()
	p.requests = append(p.requests, request)
	rules := p.rules
	p.mu.Unlock()
	for _, rule := range rules {
		if fault := rule(request); fault != None {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.faults++
			return fault
		}
	}
	return None
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, fault Fault) {
	switch fault {
	case None:
		p.forward.ServeHTTP(w, r)
	case DropRequest:
		panic(http.ErrAbortHandler)
	case DropReply, CutReply:
		reply := httptest.NewRecorder()
		p.forward.ServeHTTP(reply, r)
		if fault == CutReply {
			replay(w, reply, reply.Body.Len()/2)
			_ = http.NewResponseController(w).Flush()
		}
		panic(http.ErrAbortHandler)
	case Conflict:
		refuse(w, r, http.StatusConflict, "ConditionalRequestConflict")
	case SlowDown:
		refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	case Deny:
		refuse(w, r, http.StatusForbidden, "AccessDenied")
	case IgnoreCondition:
		r.Header.Del("If-None-Match")
		if err := sign(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		p.forward.ServeHTTP(w, r)
	}
}

// replay sends a recorded reply with the first n bytes of its body.
func replay(w http.ResponseWriter, reply *httptest.ResponseRecorder, n int) {
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Length", strconv.Itoa(reply.Body.Len()))
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()[:n])
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>Injected by the test proxy.</Message></Error>", code)
}

// sign replaces the signature of a request whose headers have been changed, with the test server's own key.
func sign(r *http.Request) error {
	r.Header.Del("Authorization")
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	key := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
	return signer.SignHTTP(r.Context(), key, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now())
}
