package storage

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// cloud is what we know of one provider's SDK. A caller's own bucket may be built on any of them.
type cloud struct {
	settings []setting
	dial     func(ctx context.Context, bucket string, s settings) (*connection, error)
	// reply extracts the server's answer from one of the SDK's errors. The answer
	// is zero for an error that the SDK's driver would wrongly take for one.
	reply func(err error) (reply, bool)
	// version identifies an object's content, given the As method of gocloud's
	// attributes, list entry or reader. It returns "" for another SDK's.
	version func(as func(any) bool) string
}

var clouds = map[string]cloud{
	location.S3:    {s3Settings, dialS3, s3Reply, s3Version},
	location.GCS:   {gcsSettings, dialGCS, gcsReply, gcsVersion},
	location.Azure: {azureSettings, dialAzure, azureReply, azureVersion},
}

// connection is an open bucket, shared by every store in it.
type connection struct {
	bucket   *blob.Bucket
	uploader uploader
	// unfamiliar is set for a custom endpoint, which has to prove that it honours conditions.
	unfamiliar bool

	exists          atomic.Bool // a listing has succeeded
	honoursIfAbsent atomic.Bool
	probing         gate
}

func newConnection(bucket *blob.Bucket, uploader uploader, unfamiliar bool) *connection {
	return &connection{bucket: bucket, uploader: uploader, unfamiliar: unfamiliar, probing: newGate()}
}

// connections holds a *dialer for each bucket and configuration, for the life of the process.
var connections sync.Map

// warned holds the warnings about settings that this process has given.
var warned sync.Map

// dialer connects on first use, and again after a failure, which may have been a passing one.
type dialer struct {
	dialing gate
	conn    atomic.Pointer[connection]
}

func openCloud(ctx context.Context, l location.Location) (Store, error) {
	s, err := loadSettings(ctx)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s://%s %q", l.Scheme, l.Bucket, s))
	entry, _ := connections.LoadOrStore(key, &dialer{dialing: newGate()})
	d := entry.(*dialer)
	return &bucketStore{root: l, connect: func(ctx context.Context) (*connection, error) {
		if conn := d.conn.Load(); conn != nil {
			return conn, nil
		}
		err := d.dialing.run(ctx, func() error {
			if d.conn.Load() != nil {
				return nil
			}
			for _, warning := range s.warnings(l.Scheme) {
				if _, isSaid := warned.LoadOrStore(warning, true); !isSaid {
					slog.WarnContext(ctx, warning)
				}
			}
			conn, err := clouds[l.Scheme].dial(ctx, l.Bucket, s)
			d.conn.Store(conn)
			return err
		})
		return d.conn.Load(), err
	}}, nil
}

// gate is a lock whose waiters can be cancelled.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) run(ctx context.Context, f func() error) error {
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 5 * time.Second
	// replyTimeout is how long a server may say nothing before the request is sent again.
	replyTimeout = 2 * time.Minute
)

// backoff is the wait after a number of failed attempts, from 1.
func backoff(attempts int) time.Duration {
	ceiling := min(firstBackoff<<min(attempts-1, 16), maxBackoff)
	return ceiling/2 + rand.N(ceiling/2)
}

func pause(ctx context.Context, attempts int) error {
	select {
	case <-time.After(backoff(attempts)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// tuneTransport keeps enough connections for the parts that several shards have in flight.
func tuneTransport(t *http.Transport) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 512, 512
	t.ResponseHeaderTimeout = replyTimeout
	t.WriteBufferSize = 64 << 10
}

func newTransport() *http.Transport {
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 30 * time.Second,
		IdleConnTimeout:     90 * time.Second,
	}
	tuneTransport(t)
	return t
}
