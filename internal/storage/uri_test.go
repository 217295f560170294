package storage_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/storage"
)

func TestNormalize(t *testing.T) {
	for uri, want := range map[string]string{
		"data/":                   "data",
		"./a/../b":                "b",
		"/":                       "/",
		"/a b/50%/what?#":         "/a b/50%/what?#",
		"file:///a%20b/c/":        "/a b/c",
		"file://localhost/a":      "/a",
		"file:/a":                 "/a",
		"S3://bucket/":            "s3://bucket",
		"s3://bucket/a%20b/é//":   "s3://bucket/a b/é",
		"gs://b/x%2520y%3f":       "gs://b/x%2520y%3F",
		"az://c/**/[ab]*.parquet": "az://c/**/[ab]*.parquet",
		"s3://b/me@host:1":        "s3://b/me@host:1",
	} {
		got, err := storage.Normalize(uri)
		require.NoError(t, err, uri)
		require.Equal(t, want, got)
		require.Equal(t, uri != "data/" && uri != "./a/../b", storage.IsAbs(uri), uri)
	}
}

func TestCheckRefusesWithoutShowingSecrets(t *testing.T) {
	for uri, mention := range map[string]string{
		"":                            "empty",
		"s3://key:SECRET@bucket/a":    "user info",
		"s3://key:SECRET/SECRET@b/a":  "user info",
		"s3://SECRET@bucket":          "user info",
		"s3://key:SECRET":             "password",
		"https://u:SECRET@host/a":     "user info",
		"az://c/a?sig=SECRET":         "query",
		"gs://b/a#SECRET":             "fragment",
		"file:///a?SECRET":            "query",
		"https://host/SECRET":         "https:// is not supported",
		"s3+ddb://b/a":                "DynamoDB",
		"s3://":                       "bucket",
		"s3:/bucket/a":                "bucket",
		"s3://b/a//c":                 "empty",
		"s3://b/allowed/%2e%2e/other": `".."`,
		"s3://b/a__0x2f__":            "__0x",
		"s3://b/100%":                 "%25",
		"s3://b/a%0A":                 "control",
		"file://relative/a":           "absolute",
	} {
		err := storage.Check(uri)
		requireKind(t, failure.Invalid, err, mention)
		require.NotContains(t, err.Error(), "SECRET")
		_, err = storage.Open(t.Context(), storage.Join(uri, ""))
		require.Error(t, err, uri)
	}
}

func TestSplit(t *testing.T) {
	for uri, want := range map[string][2]string{
		"a": {".", "a"}, "/a": {"/", "a"}, "/": {"/", ""}, "../a/": {"..", "a"}, "..": {"..", ""},
		"s3://b": {"s3://b", ""}, "s3://b/a": {"s3://b", "a"}, "s3://b/x%25/y%23": {"s3://b/x%25", "y#"},
	} {
		dir, name := storage.Split(uri)
		require.Equal(t, want, [2]string{dir, name}, uri)
	}
}

func TestSplitUndoesJoin(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	pieces := strings.Split("a|%|%20|%2F|?|#| |é|@|:|+|=|*", "|")
	for range 1000 {
		uri := []string{"/data", "relative", "s3://b", "gs://b/x%25"}[rng.IntN(4)]
		for range 3 {
			name := pieces[rng.IntN(len(pieces))] + pieces[rng.IntN(len(pieces))]
			joined := storage.Join(uri, name)
			normal, err := storage.Normalize(joined)
			require.NoError(t, err)
			require.Equal(t, joined, normal)
			gotDir, gotName := storage.Split(joined)
			require.Equal(t, [2]string{uri, name}, [2]string{gotDir, gotName})
			uri = joined
		}
	}
}

func TestNeedsEscaping(t *testing.T) {
	require.True(t, storage.NeedsEscaping("s3://b/a b"))
	require.True(t, storage.NeedsEscaping("s3://b/é"))
	require.False(t, storage.NeedsEscaping("s3://b/year=2026/a-b_c.lance"))
	require.False(t, storage.NeedsEscaping("/a b"))
}

func TestPartLimits(t *testing.T) {
	require.EqualValues(t, 5*mebibyte, storage.MinPartBytes("s3://b/a"))
	require.EqualValues(t, 50_000*mebibyte, storage.MaxObjectBytes("s3://b/a", 0))
	require.EqualValues(t, math.MaxInt64, storage.MaxObjectBytes("/a", 1))

	options := storage.WriteOptions{}
	require.Equal(t, options, options.SizedFor("s3://b/a", 1<<30))
	require.Equal(t, storage.WriteOptions{PartBytes: 20 * mebibyte, Concurrency: 8}, options.SizedFor("s3://b/a", 200e9))
	for _, size := range []int64{50_000*mebibyte + 1, 90e9, 5 << 40} {
		sized := options.SizedFor("s3://b/a", size)
		require.GreaterOrEqual(t, storage.MaxObjectBytes("s3://b/a", sized.PartBytes), size)
		require.Positive(t, sized.Concurrency)
	}
}
