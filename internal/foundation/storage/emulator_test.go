package storage_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gcs "cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/azureblob"
	"gocloud.dev/blob/gcsblob"
	"google.golang.org/api/option"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

func startEmulator(t *testing.T, ready func() error, argv ...string) {
	dir, err := os.MkdirTemp("", "emulator-") //nolint:usetesting // it goes with the process, after the test
	require.NoError(t, err)
	process, err := s3test.Spawn(dir, nil, argv...)
	require.NoError(t, err)
	require.NoError(t, process.Await(ready))
}

// clearEnvironment keeps the user's own cloud settings out of a test.
func clearEnvironment(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AZURE_") || strings.HasPrefix(name, "GOOGLE_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential") // rules out the search for a managed identity
}

// front returns the URL of a proxy to upstream. It drops the reply to each request for which inspect returns true.
func front(t *testing.T, upstream string, inspect func(*http.Request) bool) string {
	target, err := url.Parse(upstream)
	require.NoError(t, err)
	forward := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{DisableCompression: true}, ErrorLog: log.New(io.Discard, "", 0),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if inspect(r) {
			forward.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// behavesAsAnObjectStore needs the bucket "test". Its endpoint must drop the reply to the next write when lose is set.
func behavesAsAnObjectStore(t *testing.T, scheme string, lose *atomic.Bool) {
	conformBelow(t, scheme+"://test")
	store := open(t, t.Context(), scheme+"://test/more")
	requireReplacementIsSeen(t, store)
	for _, err := range tryEverything(t.Context(), open(t, t.Context(), scheme+"://no-such-bucket"), "f")[:5] {
		requireKind(t, failure.Invalid, err, "the bucket does not exist")
	}
	lose.Store(true)
	require.NoError(t, store.PutIfAbsent(t.Context(), "1.manifest", []byte("ours")))
	require.False(t, lose.Load())
	requireContent(t, store, "1.manifest", []byte("ours"))
}

func TestGCS(t *testing.T) {
	port := s3test.FreePorts(1)[0]
	host := fmt.Sprint("127.0.0.1:", port)
	startEmulator(t, func() error {
		response, err := http.Post("http://"+host+"/storage/v1/b", "application/json", strings.NewReader(`{"name": "test"}`))
		if err == nil {
			response.Body.Close()
		}
		return err
	}, testenv.Tool(t, "fake-gcs-server"), "-scheme=http", "-host=127.0.0.1", fmt.Sprint("-port=", port), "-backend=memory",
		"-public-host="+host, "-external-url=http://"+host)

	// This stands in for both the token service and the metadata service, which must not be asked anything.
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/token":
			fmt.Fprint(w, `{"access_token": "issued", "token_type": "Bearer", "expires_in": 3600}`)
		case "/revoked":
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		default:
			t.Errorf("the metadata service was asked for %s", r.URL)
		}
	}))
	defer issuer.Close()
	clearEnvironment(t)
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(issuer.URL, "http://"))

	var lose atomic.Bool
	var authorization atomic.Value
	endpoint := front(t, "http://"+host, func(r *http.Request) bool {
		authorization.Store(r.Header.Get("Authorization"))
		return r.Method == http.MethodPost && lose.CompareAndSwap(true, false)
	})
	t.Setenv("STORAGE_EMULATOR_HOST", strings.TrimPrefix(endpoint, "http://"))
	behavesAsAnObjectStore(t, "gs", &lose)
	client, err := gcs.NewClient(t.Context(), option.WithHTTPClient(&http.Client{}), option.WithEndpoint(endpoint+"/storage/v1/"))
	require.NoError(t, err)
	own, err := gcsblob.OpenBucket(t.Context(), nil, "test", &gcsblob.Options{Client: client})
	require.NoError(t, err)
	readsStoredBytes(t, "gs://test", own)

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	statWithAccount := func(tokenPath string) error {
		account, err := json.Marshal(map[string]string{
			"type": "service_account", "client_email": "test@example.invalid", "token_uri": issuer.URL + tokenPath, "gcs_base_url": endpoint,
			"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
		})
		require.NoError(t, err)
		file := filepath.Join(t.TempDir(), "account.json")
		require.NoError(t, os.WriteFile(file, account, 0o600))
		t.Setenv("GOOGLE_SERVICE_ACCOUNT", file)
		_, err = open(t, t.Context(), "gs://test/more").Stat(t.Context(), "f")
		return err
	}
	t.Setenv("STORAGE_EMULATOR_HOST", "")
	t.Setenv("AWS_ALLOW_HTTP", "true")
	require.NoError(t, statWithAccount("/token"))
	require.Equal(t, "Bearer issued", authorization.Load())
	requireKind(t, storage.Denied, statWithAccount("/revoked"), "no token")
}

func TestAzure(t *testing.T) {
	script := filepath.Join(testenv.ToolsDir(t), "node", "node_modules", "azurite", "dist", "src", "blob", "main.js")
	if _, err := os.Stat(script); err != nil {
		testenv.Missing(t, "Azurite", "run scripts/install-tools")
	}
	port, key := s3test.FreePorts(1)[0], base64.StdEncoding.EncodeToString([]byte("dummy key"))
	upstream := fmt.Sprint("http://127.0.0.1:", port)
	credential, err := container.NewSharedKeyCredential("account", key)
	require.NoError(t, err)
	direct, err := container.NewClientWithSharedKeyCredential(upstream+"/account/test", credential, nil)
	require.NoError(t, err)
	startEmulator(t, func() error { _, err := direct.Create(t.Context(), nil); return err },
		"env", "AZURITE_ACCOUNTS=account:"+key, testenv.Tool(t, "node"), script, "--blobHost=127.0.0.1", fmt.Sprint("--blobPort=", port),
		"--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")

	var lose atomic.Bool
	endpoint := front(t, upstream, func(r *http.Request) bool {
		return r.Method == http.MethodPut && lose.CompareAndSwap(true, false)
	}) + "/account"
	clearEnvironment(t)
	for name, value := range map[string]string{
		"AZURE_STORAGE_ENDPOINT": endpoint, "AZURE_STORAGE_ACCOUNT_NAME": "account", "AZURE_STORAGE_ACCOUNT_KEY": key, "AZURE_ALLOW_HTTP": "true",
	} {
		t.Setenv(name, value)
	}
	behavesAsAnObjectStore(t, "az", &lose)
	sharesEnvironmentWithLance(t, "az://test/lance")
	own, err := azureblob.OpenBucket(t.Context(), direct, nil)
	require.NoError(t, err)
	readsStoredBytes(t, "az://test", own)

	put(t, open(t, t.Context(), "az://test"), "city=New%20York/#1")
	_, err = direct.NewBlobClient("city=New%20York/#1").GetProperties(t.Context(), nil)
	require.NoError(t, err, "other tools must find it under its own name")

	stat := func(options map[string]string) error {
		_, err := open(t, storage.WithOptions(t.Context(), options), "az://test/more").Stat(t.Context(), "f")
		return err
	}
	requireKind(t, storage.Denied, stat(map[string]string{"account_key": "d3Jvbmc="}), "403")
	signed, err := direct.GetSASURL(sas.ContainerPermissions{Read: true}, time.Now().Add(time.Hour), nil)
	require.NoError(t, err)
	_, token, _ := strings.Cut(signed, "?")
	t.Setenv("AZURE_STORAGE_ACCOUNT_KEY", "")
	require.NoError(t, stat(map[string]string{"sas_token": token}))
	require.NoError(t, stat(map[string]string{"connection_string": "AccountName=account;AccountKey=" + key + ";BlobEndpoint=" + endpoint}))

	silent := front(t, upstream, func(*http.Request) bool { return true })
	err = stat(map[string]string{"sas_token": "sig=SECRET", "endpoint": silent, "client_max_retries": "0"})
	requireKind(t, "", err, "the request failed")
	require.NotContains(t, err.Error(), "SECRET")
}
