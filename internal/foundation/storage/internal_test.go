package storage

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestBucketRegion(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusMovedPermanently, http.StatusForbidden} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
			w.WriteHeader(status)
		}))
		client := s3.New(s3.Options{BaseEndpoint: &server.URL, UsePathStyle: true, Region: s3FallbackRegion})
		region, err := bucketRegion(t.Context(), client, "b")
		server.Close()
		require.NoError(t, err)
		require.Equal(t, "eu-north-1", region)
	}
}

func TestPartPastTheLimitFailsTheWrite(t *testing.T) {
	store := FromBucket(memblob.OpenBucket(nil))
	for size, fits := range map[int]bool{12: true, 13: false} {
		w, err := store.Create(t.Context(), "f", WriteOptions{PartBytes: 4})
		require.NoError(t, err)
		w.(*bucketWriter).maxParts = 3
		_, err = w.Write(make([]byte, size))
		require.NoError(t, err)
		if err = w.Commit(); fits {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, "multipart_part_bytes")
		kind, _ := failure.KindOf(err)
		require.Equal(t, failure.Invalid, kind)
	}
}

func TestFolderMarkersAreDropped(t *testing.T) {
	sorted := []Info{{Key: "a"}, {Key: "a.txt"}, {Key: "a/b", Size: 1}, {Key: "c", Size: 1}, {Key: "c/", IsDir: true}}
	require.Equal(t, sorted[1:], withoutFolderMarkers(sorted))
}

func TestLargeObjectIsCopiedInParts(t *testing.T) {
	server := s3test.Start(t)
	proxy := server.Proxy(t, s3test.Times(1, s3test.Deny, s3test.Request.IsCompletion))
	proxy.Setenv(t)
	store, err := Open(t.Context(), server.Bucket(t))
	require.NoError(t, err)
	conn, err := store.(*bucketStore).connect(t.Context())
	require.NoError(t, err)
	uploader := conn.uploader.(s3Uploader)
	uploader.copyPartBytes = 6 << 20
	conn.uploader = uploader

	data := bytes.Repeat([]byte("seven b"), 2<<20)
	require.NoError(t, uploader.put(t.Context(), target{name: "src"}, data, false))
	require.ErrorContains(t, store.Copy(t.Context(), "dst", "src"), "access denied")
	require.Empty(t, server.OpenUploads(t, store.URI("")))
	require.NoError(t, store.Copy(t.Context(), "dst", "src"))
	require.Len(t, proxy.Requests(s3test.Request.IsPart), 6)
	copied, err := ReadAll(t.Context(), store, "dst")
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, copied))
}

func TestFailureToSignInIsNotAnAbsentObject(t *testing.T) {
	notFound := &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: http.StatusNotFound}},
		Err:      &smithy.GenericAPIError{Code: "NotFound"},
	}
	require.Equal(t, http.StatusNotFound, replyOf(&smithy.OperationError{ServiceID: s3.ServiceID, Err: notFound}).status)
	require.Zero(t, replyOf(&smithy.OperationError{ServiceID: s3.ServiceID, Err: &smithy.OperationError{ServiceID: "SSO", Err: notFound}}))

	_, err := memblob.OpenBucket(nil).Attributes(t.Context(), "absent")
	require.Equal(t, http.StatusNotFound, replyOf(err).status)
	require.Zero(t, replyOf(fmt.Errorf("%w: lookup: no such host", err)))
}

func TestS3EncryptionAndAddressing(t *testing.T) {
	headers := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header }))
	defer server.Close()
	s3test.Endpoint(server.URL).Setenv(t)
	store, err := OpenWith(t.Context(), "s3://b", map[string]string{"server_side_encryption": "aws:kms", "sse_kms_key_id": "key"})
	require.NoError(t, err)
	require.NoError(t, Put(t.Context(), store, "f", nil))
	sent := <-headers
	require.Equal(t, "aws:kms", sent.Get("X-Amz-Server-Side-Encryption"))
	require.Equal(t, "key", sent.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"))

	s, err := loadSettings(WithOptions(t.Context(), map[string]string{"endpoint": "https://b.store.invalid", "virtual_hosted_style_request": "true"}))
	require.NoError(t, err)
	options, err := s3Options(t.Context(), "b", s) // sends nothing
	require.NoError(t, err)
	require.False(t, options.UsePathStyle)
	require.Equal(t, "https://store.invalid", *options.BaseEndpoint)
}
