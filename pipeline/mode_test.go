package pipeline_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/pipeline"
)

func TestModesSurviveTheTripThroughJSON(t *testing.T) {
	for text, want := range map[string]pipeline.Mode{
		"sync":                              {Kind: pipeline.ModeSync},
		"delete":                            {Kind: pipeline.ModeDelete},
		"{sync: }":                          {Kind: pipeline.ModeSync, Sync: &pipeline.Sync{}},
		"{sync: {keep_removed: true}}":      {Kind: pipeline.ModeSync, Sync: &pipeline.Sync{KeepRemoved: true}},
		"{sync: {allow_mass_delete: true}}": {Kind: pipeline.ModeSync, Sync: &pipeline.Sync{AllowMassDelete: true}},
		"{merge: {key: [a, b], only_new_files: true}}": {
			Kind: pipeline.ModeMerge, Merge: &pipeline.Merge{Key: []string{"a", "b"}, OnlyNewFiles: true},
		},
		"{merge: {key: [a], delete_missing: true, allow_mass_delete: true}}": {
			Kind: pipeline.ModeMerge, Merge: &pipeline.Merge{Key: []string{"a"}, DeleteMissing: true, AllowMassDelete: true},
		},
	} {
		file, err := load(t, "p.yaml", "stages: [{write: {mode: "+text+"}}]", nil)
		require.NoError(t, err)
		require.Equal(t, want, file.Pipeline.Stages[0].Write.Mode, text)
		sent, err := json.Marshal(file.Pipeline)
		require.NoError(t, err)
		var received pipeline.Pipeline
		require.NoError(t, json.Unmarshal(sent, &received))
		require.Equal(t, want, received.Stages[0].Write.Mode, text)
	}
}

func TestMistakesInAMode(t *testing.T) {
	for text, want := range map[string]string{
		"{sync: {}, merge: {key: [a]}}":  "one mode, and this names sync and merge",
		"{snyc: {}}":                     `did you mean "sync"`,
		"{sync: {keep_remove: true}}":    `did you mean "keep_removed"`,
		"{merge: {keys: [a]}}":           `did you mean "key"`,
		"{merge: [a]}":                   "write.mode.merge: expected keys and values",
		"{sync: {delete_missing: true}}": `unknown key "delete_missing"`,
	} {
		_, err := load(t, "p.yaml", "stages: [{write: {mode: "+text+"}}]", nil)
		require.ErrorContains(t, err, want)
	}
}
