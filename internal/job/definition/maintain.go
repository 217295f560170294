package definition

import (
	"math"
	"reflect"

	"github.com/lanceflow/lanceflow/pipeline"
)

// Maintain is the mode of a maintain stage's write block, which only names its target. It is stored in claims.
const Maintain pipeline.ModeKind = "maintain"

// withMaintainedTarget gives a maintain stage a write block, by which the engine knows every stage's target and kind.
func withMaintainedTarget(stage pipeline.Stage) pipeline.Stage {
	if stage.Maintain != nil && reflect.ValueOf(stage.Write).IsZero() {
		maintain := *stage.Maintain
		maintain.URI = normalized(maintain.URI)
		stage.Maintain, stage.Write = &maintain, pipeline.Write{URI: maintain.URI, Mode: pipeline.Mode{Kind: Maintain}}
	}
	return stage
}

func (c checker) maintain(stage pipeline.Stage) {
	maintain, bare := stage.Maintain, withDefaults(pipeline.Stage{Maintain: stage.Maintain}, 0)
	c = c.at("maintain")
	c.require(reflect.ValueOf(stage.Read).IsZero() && stage.Steps == nil && reflect.DeepEqual(stage.Write, bare.Write), "stands in place of read, steps and write")
	c.at("uri").uri(maintain.URI)
	c.require(maintain.Compact != nil || len(maintain.Indexes) > 0 || maintain.Cleanup != nil, "has nothing to do; add compact: {}, indexes or cleanup: {}")
	if maintain.Compact != nil {
		c.at("compact.target_rows").require(maintain.Compact.TargetRows <= math.MaxUint32, "a fragment holds at most %d rows", uint32(math.MaxUint32))
	}
}
