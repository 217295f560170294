package storage_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

// This file has stand-ins for what the emulators lack. They answer as the stores' documentation says.

func standIn(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// recordingS3 holds one byte under any key, and returns the headers of the last request of each kind.
func recordingS3(t *testing.T) (store func() storage.Store, last func(kind string) http.Header) {
	var requests sync.Map
	s3test.Endpoint(standIn(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		kind, body := r.Method, ""
		switch query := r.URL.Query(); {
		case query.Has("list-type"):
			kind, body = "list", "<ListBucketResult/>"
		case query.Has("uploads"):
			kind, body = "begin", "<R><UploadId>1</UploadId></R>"
		case query.Has("partNumber"):
			kind = "part"
		case query.Has("uploadId"):
			kind, body = "complete", "<R/>"
		case r.Header.Get("X-Amz-Copy-Source") != "":
			kind, body = "copy", "<R/>"
		case r.Method == http.MethodGet, r.Method == http.MethodHead:
			w.Header().Set("Content-Length", "1")
			body = "x"
		}
		requests.Store(kind, r.Header)
		_, _ = io.WriteString(w, body)
	})).Setenv(t)
	return func() storage.Store { return open(t, t.Context(), "s3://bucket") }, func(kind string) http.Header {
		header, _ := requests.Load(kind)
		require.NotNil(t, header, kind)
		return header.(http.Header)
	}
}

func useEveryRequest(t *testing.T, store storage.Store) {
	ctx := t.Context()
	require.NoError(t, storage.Put(ctx, store, "f", []byte("x")))
	_, err := storage.ReadAll(ctx, store, "f")
	require.NoError(t, err)
	_, err = store.List(ctx, "")
	require.NoError(t, err)
	require.NoError(t, store.Copy(ctx, "g", "f"))
	require.NoError(t, store.Delete(ctx, "g"))
	w, err := store.Create(ctx, "large", storage.WriteOptions{PartBytes: 5 << 20})
	require.NoError(t, err)
	_, err = w.Write(make([]byte, 6<<20))
	require.NoError(t, err)
	require.NoError(t, w.Commit())
}

func TestS3SettingsReachTheRequestsThatNeedThem(t *testing.T) {
	const encryption, all = "X-Amz-Server-Side-Encryption", "PUT GET HEAD DELETE list copy begin part complete"
	key := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{1}, 32))
	for _, c := range []struct{ env, header, value, kinds string }{
		{"AWS_REQUEST_PAYER=true", "X-Amz-Request-Payer", "requester", all},
		{"AWS_REQUEST_PAYER=requester", "X-Amz-Request-Payer", "requester", all},
		{"AWS_REQUEST_PAYER=false", "X-Amz-Request-Payer", "", ""},
		{"AWS_SERVER_SIDE_ENCRYPTION=aws:kms AWS_SSE_BUCKET_KEY_ENABLED=true", encryption + "-Bucket-Key-Enabled", "true", "PUT copy begin"},
		{"AWS_SERVER_SIDE_ENCRYPTION=sse-c AWS_SSE_CUSTOMER_KEY_BASE64=" + key, encryption + "-Customer-Key", key, "PUT GET HEAD copy begin part complete"},
		{"AWS_SERVER_SIDE_ENCRYPTION=sse-c AWS_SSE_CUSTOMER_KEY_BASE64=" + key, "X-Amz-Copy-Source-Server-Side-Encryption-Customer-Key", key, "copy"},
		{"AWS_SERVER_SIDE_ENCRYPTION=sse-c AWS_SSE_CUSTOMER_KEY_BASE64=" + key, encryption, "", ""},
		{"AWS_CHECKSUM_ALGORITHM=sha256", "X-Amz-Checksum-Algorithm", "CRC32", "begin"},
	} {
		t.Run(c.header, func(t *testing.T) {
			store, last := recordingS3(t)
			for entry := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name, value)
			}
			useEveryRequest(t, store())
			for kind := range strings.FieldsSeq(all) {
				if header := last(kind); strings.Contains(c.kinds, kind) {
					require.Equal(t, c.value, header.Get(c.header), kind)
					require.Contains(t, header.Get("Authorization"), strings.ToLower(c.header), "it is signed")
				} else {
					require.Empty(t, header.Get(c.header), kind)
				}
			}
		})
	}
}

func TestSettingsWithoutEffectAreNamed(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	store, _ := recordingS3(t)
	t.Setenv("AWS_USER_AGENT", "secret")
	t.Setenv("AWS_SSE_CUSTOMER_KEY_BASE64", "secret")
	_, err := store().Stat(t.Context(), "f")
	require.NoError(t, err)
	require.Contains(t, logged.String(), "AWS_USER_AGENT is a setting of official Lance that has no effect")
	require.Contains(t, logged.String(), "AWS_SSE_CUSTOMER_KEY_BASE64 has no effect without")
	require.NotContains(t, logged.String(), "secret")

	t.Setenv("AWS_SERVER_SIDE_ENCRYPTION", "sse-c")
	_, err = store().Stat(t.Context(), "f")
	requireKind(t, failure.Invalid, err, "a key of 32 bytes")
}

func TestCredentialsAreRenewedBeforeTheyExpire(t *testing.T) {
	store, last := recordingS3(t)
	var issued atomic.Int64
	sts := standIn(t, func(w http.ResponseWriter, _ *http.Request) {
		life := time.Hour
		if issued.Add(1) == 1 {
			life = 30 * time.Second
		}
		fmt.Fprintf(w, `<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>key%d</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></R>`,
			issued.Load(), time.Now().Add(life).UTC().Format(time.RFC3339))
	})
	token := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(token, []byte("dummy"), 0o600))
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "",
		"AWS_ENDPOINT_URL_STS": sts, "AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/dummy",
	} {
		t.Setenv(name, value)
	}
	useEveryRequest(t, store())
	require.Contains(t, last("PUT").Get("Authorization"), "Credential=key2/")
	require.EqualValues(t, 2, issued.Load())
}

func TestS3ExpressIsListedByFolder(t *testing.T) {
	store, _ := behindProxy(t, s3test.Times(-1, s3test.Deny, func(r s3test.Request) bool {
		prefix := r.Query.Get("prefix")
		return prefix != "" && !strings.HasSuffix(prefix, "/")
	}))
	_, err := store.Stat(t.Context(), "absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAzureDataLake(t *testing.T) {
	clearEnvironment(t)
	endpoint := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer dummy" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Header().Set("X-Ms-Creation-Time", time.Now().UTC().Format(http.TimeFormat))
		if r.URL.Query().Get("comp") != "list" {
			w.Header().Set("X-Ms-Meta-Hdi_isfolder", "true")
			w.Header().Set("Content-Length", "0")
			return
		}
		var metadata string
		if strings.Contains(r.URL.Query().Get("include"), "metadata") {
			metadata = "<Metadata><hdi_isfolder>true</hdi_isfolder></Metadata>"
		}
		const blob = "<Blob><Name>%s</Name><Properties><Last-Modified>Wed, 01 Jan 2025 00:00:00 GMT</Last-Modified><Content-Length>0</Content-Length></Properties>%s</Blob>"
		fmt.Fprintf(w, "<EnumerationResults><Blobs>"+blob+blob+"</Blobs><NextMarker/></EnumerationResults>", "empty.csv", "", "folder.csv", metadata)
	})
	store, err := storage.OpenWith(t.Context(), "az://lake", map[string]string{
		"account_name": "dummy", "azure_storage_token": "dummy", "azure_endpoint": endpoint, "allow_http": "true",
	})
	require.NoError(t, err)
	_, err = store.Stat(t.Context(), "t.lance")
	require.ErrorIs(t, err, fs.ErrNotExist)
	files, err := storage.Walk(t.Context(), store, "")
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.Equal(t, "empty.csv", files[0].Key)
}
