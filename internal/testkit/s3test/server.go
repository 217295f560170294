// Package s3test gives tests an S3 server on loopback, and a proxy that injects faults in front of it.
package s3test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

const (
	accessKey = "test"
	secretKey = "testsecret"
	region    = "us-east-1"

	identities = `{"identities":[{"name":"test","credentials":[{"accessKey":"` + accessKey + `","secretKey":"` + secretKey + `"}],` +
		`"actions":["Admin","Read","Write","List","Tagging"]}]}`

	// SeaweedFS serves gRPC this far above each of its ports.
	grpcOffset = 10_000
)

// Endpoint is the URL of the server, or of a proxy in front of it.
type Endpoint string

// Env returns the NAME=VALUE entries that point lanceflow and official Lance at the endpoint.
// Appended to a child process's environment, they override the user's own AWS settings.
func (e Endpoint) Env() []string {
	return []string{
		"AWS_ENDPOINT=" + string(e), "AWS_ENDPOINT_URL=" + string(e), "AWS_ENDPOINT_URL_S3=" + string(e),
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_SESSION_TOKEN=",
		"AWS_REGION=" + region, "AWS_ALLOW_HTTP=true", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_PROFILE=",
	}
}

// Setenv points this process at the endpoint until the test ends. Like [testing.T.Setenv], it rules out t.Parallel.
func (e Endpoint) Setenv(t testing.TB) {
	for _, entry := range e.Env() {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// Options returns the endpoint as storage options, for storage.WithOptions and for official Lance.
// They suit parallel tests, and an oracle that started before the server did.
func (e Endpoint) Options() map[string]string {
	return map[string]string{
		"aws_endpoint": string(e), "aws_access_key_id": accessKey, "aws_secret_access_key": secretKey,
		"aws_region": region, "allow_http": "true",
	}
}

// Server is a SeaweedFS process.
type Server struct {
	Endpoint
	client  *s3.Client
	buckets atomic.Int64
}

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Start returns the test binary's server, which starts on first use and ends, with its data, when the binary does.
func Start(t testing.TB) *Server {
	t.Helper()
	weed := testenv.Tool(t, "weed")
	shared.once.Do(func() {
		// Another process can take a port between our choosing it and the server's binding it.
		for range 3 {
			if shared.server, shared.err = start(weed); shared.err == nil {
				return
			}
		}
	})
	require.NoError(t, shared.err, "start SeaweedFS")
	return shared.server
}

// Bucket creates an empty bucket and returns its URI, such as s3://test-1.
func (s *Server) Bucket(t testing.TB) string {
	t.Helper()
	name, err := s.createBucket(t.Context())
	require.NoError(t, err)
	return "s3://" + name
}

// Client returns a client that goes straight to the server.
func (s *Server) Client() *s3.Client { return s.client }

// OpenUploads returns the keys of the multipart uploads in uri's bucket that were neither completed nor aborted.
func (s *Server) OpenUploads(t testing.TB, uri string) []string {
	t.Helper()
	bucket, _, _ := strings.Cut(strings.TrimPrefix(uri, "s3://"), "/")
	listed, err := s.client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &bucket})
	require.NoError(t, err)
	var keys []string
	for _, upload := range listed.Uploads {
		keys = append(keys, aws.ToString(upload.Key))
	}
	return keys
}

func start(weed string) (*Server, error) {
	dir, err := os.MkdirTemp("", "s3test-")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return nil, err
	}
	ports := FreePorts(4)
	var sockets []string
	for i, role := range []string{"master", "volume", "filer", "s3"} {
		sockets = append(sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", role, ports[i]+grpcOffset))
	}
	process, err := Spawn(dir, sockets, "env", "WEED_MASTER_VOLUME_GROWTH_COPY_1=1", weed, "-logtostderr",
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256",
		"-volume.max=4096", "-volume.preStopSeconds=0", "-volume.minFreeSpace=0",
		"-s3", "-s3.port.iceberg=0", "-s3.config=s3.json", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
		fmt.Sprint("-master.port=", ports[0]), fmt.Sprint("-volume.port=", ports[1]),
		fmt.Sprint("-filer.port=", ports[2]), fmt.Sprint("-s3.port=", ports[3]))
	if err != nil {
		return nil, err
	}
	endpoint := fmt.Sprint("http://127.0.0.1:", ports[3])
	s := &Server{Endpoint: Endpoint(endpoint), client: s3.New(s3.Options{
		BaseEndpoint: &endpoint, Region: region, UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	})}
	return s, process.Await(s.acceptsWrites)
}

// acceptsWrites is the test of readiness, because the port opens well before that.
func (s *Server) acceptsWrites() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// Two buckets: once it has made its first volume, the master holds back writes until it is 15 seconds old.
	for range 2 {
		name, err := s.createBucket(ctx)
		if err != nil {
			return err
		}
		if _, err := s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &name, Key: &name, Body: strings.NewReader("ready")}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) createBucket(ctx context.Context) (string, error) {
	name := fmt.Sprintf("test-%d", s.buckets.Add(1))
	_, err := s.client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &name}, func(o *s3.Options) { o.RetryMaxAttempts = 1 })
	return name, err
}

// FreePorts returns unused loopback ports. They, and SeaweedFS's gRPC ports above them,
// lie below the range from which the kernel serves outgoing connections.
func FreePorts(n int) []int {
	var ports []int
	for len(ports) < n {
		port := 12_000 + rand.IntN(grpcOffset)
		first, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			continue
		}
		defer first.Close()
		if second, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+grpcOffset)); err == nil {
			defer second.Close()
			ports = append(ports, port)
		}
	}
	return ports
}
