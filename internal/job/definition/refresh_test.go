package definition

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMistakesInARefresh(t *testing.T) {
	refresh := func(read, write, options string) string {
		return `{"name": "job", "stages": [{"read": {"uri": "/t"` + read + `}, "write": {"uri": "/t", "columns": ["a"]` + write + `, "mode": {"add_columns": {` + options + `}}}}]}`
	}
	for text, want := range map[string]string{
		refresh("", "", `"existing": "keep"`):                            "apply only with refresh",
		refresh("", "", `"retry_failed": true`):                          "apply only with refresh",
		refresh("", "", `"refresh": true, "replace": true`):              "excludes only_missing and replace",
		refresh("", "", `"refresh": true, "existing": "yes"`):            `add_columns.existing: "yes" is not one of keep, recompute`,
		refresh(`, "version": 3`, "", `"refresh": true`):                 "read.version: refresh keeps the latest",
		refresh("", `, "assets": {"columns": ["a"]}`, `"refresh": true`): "write.assets: refresh shares",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, want)
	}
}
