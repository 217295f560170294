package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGlobsThatMissATarget(t *testing.T) {
	for _, uri := range []string{"/lake/*.parquet", "/lake/**/*.parquet", "/lake/out", "s3://lake/out.lance"} {
		require.False(t, Reaches(uri, "/lake/out.lance", "lance"), uri)
	}
}
