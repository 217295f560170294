package definition

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The snapshots in tests/ hold the first release's digests of every key, but only with URIs on S3.
func TestDigestsOfOtherURIsAreAsReleased(t *testing.T) {
	for uri, want := range map[string]string{
		"/data/a b%20.lance":               "ae54464e141caf56fda276a2933d70a3",
		"file:///data/./a%20b%2520.lance/": "ae54464e141caf56fda276a2933d70a3",
		"gs://bucket/a%3Fb/":               "01010779039f487b8baa1ba7469aa40e",
		"az://container/é.lance":           "02a2266c0cd2d2558e1a56a82744e7da",
	} {
		p, err := parse("'read': {'uri': '" + uri + "'}, 'write': {'uri': '" + uri + "'}")
		require.NoError(t, err)
		require.Equal(t, want, Digest(p.Stages[0]), uri)
	}
}
