package storage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

// behindProxy returns a store in a fresh bucket.
func behindProxy(t *testing.T, rules ...s3test.Rule) (storage.Store, *s3test.Proxy) {
	server := s3test.Start(t)
	proxy := server.Proxy(t, rules...)
	proxy.Setenv(t)
	return open(t, t.Context(), server.Bucket(t)), proxy
}

func anyRequest(s3test.Request) bool { return true }

func requireNoTrace(t *testing.T, store storage.Store) {
	t.Helper()
	require.Empty(t, walk(t, store, ""))
	require.Empty(t, s3test.Start(t).OpenUploads(t, store.URI("")))
}

func TestS3ConformsUnderFaults(t *testing.T) {
	store, proxy := behindProxy(t, s3test.Flaky(1, 0.1))
	conformBelow(t, store.URI(""))
	require.Greater(t, proxy.Faults(), 10)
	require.Empty(t, s3test.Start(t).OpenUploads(t, store.URI("")))
}

func TestConditionalCreateSurvives(t *testing.T) {
	store, proxy := behindProxy(t)
	for _, fault := range []s3test.Fault{s3test.DropRequest, s3test.DropReply, s3test.Conflict, s3test.SlowDown} {
		key := fmt.Sprint(fault, ".manifest")
		for _, want := range []error{nil, fs.ErrExist} {
			before := proxy.Faults()
			proxy.SetRules(s3test.Times(2, fault, s3test.Request.IsCommit))
			require.ErrorIs(t, store.PutIfAbsent(t.Context(), key, fmt.Append(nil, want)), want, "fault %d", fault)
			require.Greater(t, proxy.Faults(), before)
			requireContent(t, store, key, []byte("<nil>"))
		}
	}
	require.Len(t, proxy.Requests(func(r s3test.Request) bool { return r.IsProbe() && r.Conditional }), 2, "one probe for each bucket")
}

func TestEndlessThrottlingIsAPassingError(t *testing.T) {
	t.Setenv("OBJECT_STORE_CLIENT_MAX_RETRIES", "2")
	store, proxy := behindProxy(t, s3test.Times(-1, s3test.SlowDown, s3test.Request.IsCommit))
	err := store.PutIfAbsent(t.Context(), "1.manifest", nil)
	requireKind(t, "", err, "503 SlowDown")
	require.NotErrorIs(t, err, fs.ErrExist)
	require.Equal(t, 3, proxy.Faults())
}

func TestStoreThatIgnoresTheConditionIsRefused(t *testing.T) {
	store, _ := behindProxy(t, s3test.Times(-1, s3test.IgnoreCondition, func(r s3test.Request) bool { return r.Conditional }))
	put(t, store, "1.manifest")
	for range 2 {
		requireKind(t, failure.Unsupported, store.PutIfAbsent(t.Context(), "1.manifest", nil), "ignores conditional writes")
	}
	requireContent(t, store, "1.manifest", []byte("1.manifest"))
	require.Equal(t, []string{"1.manifest"}, walk(t, store, ""))
}

func TestConfiguredPartsAreInFlight(t *testing.T) {
	for _, options := range []storage.WriteOptions{{Concurrency: 1}, {Concurrency: 3, PartBytes: 6 * mebibyte}, {Concurrency: 8}} {
		// The first parts wait for each other, and then a little for any that should not be there.
		var arrived atomic.Int64
		store, proxy := behindProxy(t, func(r s3test.Request) s3test.Fault {
			if r.IsPart() && arrived.Add(1) <= int64(options.Concurrency) {
				for start := time.Now(); arrived.Load() < int64(options.Concurrency) && time.Since(start) < 30*time.Second; {
					time.Sleep(time.Millisecond)
				}
				time.Sleep(200 * time.Millisecond)
			}
			return s3test.None
		})
		parts := options.Concurrency + 2
		data := noise(parts * int(max(options.PartBytes, location.DefaultPartBytes)))
		w, err := store.Create(t.Context(), "f", options)
		require.NoError(t, err)
		for chunk := range slices.Chunk(data, 100_000) {
			_, err := w.Write(chunk)
			require.NoError(t, err)
		}
		require.NoError(t, w.Commit())
		require.Equal(t, options.Concurrency, proxy.PeakParts())
		require.Len(t, proxy.Requests(s3test.Request.IsPart), parts)
		requireContent(t, store, "f", data)
	}
}

func TestWriterTakesMemoryAsItNeedsIt(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	store := open(t, t.Context(), server.Bucket(t))
	put(t, store, "connect")
	for size, limit := range map[int]uint64{1000: mebibyte, 17 * mebibyte: 30 * mebibyte} {
		data := noise(size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, storage.Put(t.Context(), store, "f", data))
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, limit)
	}
}

func TestFailedUploadIsAborted(t *testing.T) {
	data := noise(11 * mebibyte)
	for _, step := range []func(s3test.Request) bool{s3test.Request.IsPart, s3test.Request.IsCompletion} {
		store, _ := behindProxy(t, s3test.Times(1, s3test.Deny, step))
		requireKind(t, storage.Denied, storage.Put(t.Context(), store, "f", data), store.URI("f"))
		requireNoTrace(t, store)
	}
}

func TestCancelledUploadIsAborted(t *testing.T) {
	data := noise(11 * mebibyte)
	for _, step := range []func(s3test.Request) bool{s3test.Request.IsPart, func(r s3test.Request) bool { return r.Query.Has("uploads") }} {
		ctx, cancel := context.WithCancel(t.Context())
		store, _ := behindProxy(t, func(r s3test.Request) s3test.Fault {
			if step(r) {
				cancel()
			}
			return s3test.None
		})
		require.ErrorIs(t, storage.Put(ctx, store, "f", data), context.Canceled)
		requireNoTrace(t, store)
		cancel()
	}
}

func TestUploadSurvivesALostCompletion(t *testing.T) {
	t.Setenv("OBJECT_STORE_CLIENT_MAX_RETRIES", "0")
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
	store, proxy := behindProxy(t, s3test.Times(1, s3test.DropReply, s3test.Request.IsCompletion))
	data := noise(6 * mebibyte)
	require.NoError(t, storage.Put(t.Context(), store, "f", data))
	require.Equal(t, 1, proxy.Faults())
	requireContent(t, store, "f", data)
}

func TestPartBelowTheMinimumIsRefused(t *testing.T) {
	store, proxy := behindProxy(t)
	_, err := store.Create(t.Context(), "f", storage.WriteOptions{PartBytes: mebibyte})
	requireKind(t, failure.Invalid, err, "5242880")
	require.Empty(t, proxy.Requests(nil))
}

func TestBrokenDownload(t *testing.T) {
	store, proxy := behindProxy(t)
	data := noise(100_000)
	require.NoError(t, storage.Put(t.Context(), store, "f", data))
	r, err := store.Open(t.Context(), "f", int64(len(data)))
	require.NoError(t, err)
	got := make([]byte, len(data)-7)

	proxy.SetRules(s3test.Times(3, s3test.CutReply, anyRequest))
	_, err = r.ReadAt(got, 7)
	require.NoError(t, err)
	require.Equal(t, data[7:], got)

	proxy.SetRules(s3test.Times(-1, s3test.CutReply, anyRequest))
	_, err = r.ReadAt(got, 7)
	requireKind(t, "", err, "broke off")
	require.NotErrorIs(t, err, io.ErrUnexpectedEOF, "that would blame the file")
}

func TestReplacedObjectIsNotMixedIn(t *testing.T) {
	store, _ := behindProxy(t)
	requireReplacementIsSeen(t, store)
}

func requireReplacementIsSeen(t *testing.T, store storage.Store) {
	require.NoError(t, storage.Put(t.Context(), store, "f", []byte("first")))
	r, err := store.Open(t.Context(), "f", 5)
	require.NoError(t, err)
	_, err = r.ReadAt(make([]byte, 2), 0)
	require.NoError(t, err)
	require.NoError(t, storage.Put(t.Context(), store, "f", []byte("other")))
	_, err = r.ReadAt(make([]byte, 2), 2)
	requireKind(t, failure.InputChanged, err, store.URI("f"))
}

func TestMissingBucketIsNotAnAbsentObject(t *testing.T) {
	s3test.Start(t).Setenv(t)
	// Only reads, because SeaweedFS makes a bucket that is written to.
	for _, err := range tryEverything(t.Context(), open(t, t.Context(), "s3://no-such-bucket/a"), "f")[:5] {
		requireKind(t, failure.Invalid, err, "the bucket does not exist")
	}
}

func TestWrongKeyIsPermanent(t *testing.T) {
	store, _ := behindProxy(t)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-SECRET")
	for _, err := range tryEverything(t.Context(), open(t, t.Context(), store.URI("")), "f") {
		requireKind(t, storage.Denied, err, store.URI("f"))
		require.NotContains(t, err.Error(), "SECRET")
	}
}

func TestS3Environment(t *testing.T) {
	store, proxy := behindProxy(t)
	put(t, store, "f")
	endpoint := string(proxy.Endpoint)
	const unsetOthers = "AWS_ENDPOINT_URL= AWS_ENDPOINT_URL_S3= "
	for _, test := range []struct {
		env     string
		kind    failure.Kind
		mention string
	}{
		{env: unsetOthers},
		{env: "AWS_ENDPOINT= AWS_ENDPOINT_URL_S3="},
		{env: "AWS_ENDPOINT=" + endpoint + "/ AWS_REGION= AWS_DEFAULT_REGION="},
		{env: unsetOthers + "AWS_ENDPOINT=" + strings.Replace(endpoint, "127.0.0.1", "localhost", 1)},
		{"AWS_ENDPOINT=" + string(s3test.Start(t).Endpoint), failure.Invalid, "different endpoints"},
		{"AWS_ALLOW_HTTP=", failure.Invalid, "AWS_ALLOW_HTTP=true"},
		{unsetOthers + "AWS_ENDPOINT=" + strings.TrimPrefix(endpoint, "http://"), failure.Invalid, "AWS_ENDPOINT must be"},
		{"AWS_SECRET_ACCESS_KEY=", storage.Denied, "no AWS credentials"},
		{"AWS_SKIP_SIGNATURE=true", storage.Denied, "403"},
		{"OBJECT_STORE_CLIENT_MAX_RETRIES=many", failure.Invalid, "many"},
	} {
		t.Run("", func(t *testing.T) {
			for entry := range strings.FieldsSeq(test.env) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name, value)
			}
			_, err := open(t, t.Context(), store.URI("")).Stat(t.Context(), "f")
			if test.kind == "" {
				require.NoError(t, err, test.env)
			} else {
				requireKind(t, test.kind, err, test.mention)
			}
		})
	}
}

func TestOptionsOverrideTheEnvironment(t *testing.T) {
	store, unused := behindProxy(t)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	t.Setenv("AWS_SESSION_TOKEN", "of another key")
	put(t, open(t, storage.WithOptions(t.Context(), s3test.Start(t).Options()), store.URI("")), "f")
	require.Empty(t, unused.Requests(nil))

	_, err := storage.Open(storage.WithOptions(t.Context(), map[string]string{"endpiont": "SECRET"}), store.URI(""))
	requireKind(t, failure.Invalid, err, "endpiont")
}

func TestRequestCounts(t *testing.T) {
	store, proxy := behindProxy(t)
	put(t, store, "a/b/c", "a/d/e")
	methods := func(work func() error) []string {
		before := len(proxy.Requests(nil))
		require.NoError(t, work())
		var list []string
		for _, r := range proxy.Requests(nil)[before:] {
			list = append(list, r.Method)
		}
		return list
	}
	one := []string{http.MethodGet}
	require.Equal(t, one, methods(func() error { _, err := storage.Walk(t.Context(), storage.Sub(store, "a"), ""); return err }))
	require.Equal(t, one, methods(func() error { _, err := storage.ReadAll(t.Context(), store, "a/b/c"); return err }))
	require.Equal(t, one, methods(func() error {
		r, err := openObject(t.Context(), store.URI("a/b/c"), 5)
		require.NoError(t, err)
		_, err = r.ReadAt(make([]byte, 2), 1)
		return errors.Join(err, r.Close())
	}))
}

func TestS3EnvironmentServesOfficialLance(t *testing.T) {
	store, _ := behindProxy(t)
	sharesEnvironmentWithLance(t, store.URI("lance"))
}

// sharesEnvironmentWithLance has pylance commit at uri, and read a copy that we make of its dataset.
func sharesEnvironmentWithLance(t *testing.T, uri string) {
	oracle.Python(t, `import sys, lance, pyarrow
lance.write_dataset(pyarrow.table({"x": [1, 2, 3]}), sys.argv[1])`, uri+"/theirs")
	store := open(t, t.Context(), uri)
	manifest := walk(t, store, "theirs/_versions")[0]
	require.ErrorIs(t, store.PutIfAbsent(t.Context(), manifest, nil), fs.ErrExist)
	for _, key := range walk(t, storage.Sub(store, "theirs"), "") {
		data, err := storage.ReadAll(t.Context(), store, "theirs/"+key)
		require.NoError(t, err)
		require.NoError(t, store.PutIfAbsent(t.Context(), "ours/"+key, data))
	}
	rows := oracle.Python(t, `import sys, lance
print(lance.dataset(sys.argv[1]).to_table().to_pydict())`, uri+"/ours")
	require.Equal(t, "{'x': [1, 2, 3]}", strings.TrimSpace(rows))
}
