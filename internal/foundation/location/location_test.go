package location_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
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
		got, err := location.Normalize(uri)
		require.NoError(t, err, uri)
		require.Equal(t, want, got)
		require.Equal(t, uri != "data/" && uri != "./a/../b", location.IsAbs(uri), uri)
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
		err := location.Check(uri)
		require.ErrorContains(t, err, mention)
		kind, _ := failure.KindOf(err)
		require.Equal(t, failure.Invalid, kind, uri)
		require.NotContains(t, err.Error(), "SECRET")
		require.Error(t, location.Check(location.Join(uri, "")), uri)
	}
}

func TestSplit(t *testing.T) {
	for uri, want := range map[string][2]string{
		"a": {".", "a"}, "/a": {"/", "a"}, "/": {"/", ""}, "../a/": {"..", "a"}, "..": {"..", ""},
		"s3://b": {"s3://b", ""}, "s3://b/a": {"s3://b", "a"}, "s3://b/x%25/y%23": {"s3://b/x%25", "y#"},
	} {
		dir, name := location.Split(uri)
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
			joined := location.Join(uri, name)
			normal, err := location.Normalize(joined)
			require.NoError(t, err)
			require.Equal(t, joined, normal)
			gotDir, gotName := location.Split(joined)
			require.Equal(t, [2]string{uri, name}, [2]string{gotDir, gotName})
			uri = joined
		}
	}
}

func TestNeedsEscaping(t *testing.T) {
	require.True(t, location.NeedsEscaping("s3://b/a b"))
	require.True(t, location.NeedsEscaping("s3://b/é"))
	require.False(t, location.NeedsEscaping("s3://b/year=2026/a-b_c.lance"))
	require.False(t, location.NeedsEscaping("/a b"))
}

func TestPartLimits(t *testing.T) {
	require.EqualValues(t, 5<<20, location.LimitsOf("s3://b/a").MinBytes)
	require.EqualValues(t, 50_000<<20, location.MaxObjectBytes("s3://b/a", 0))
	require.EqualValues(t, math.MaxInt64, location.MaxObjectBytes("/a", 1))
}
