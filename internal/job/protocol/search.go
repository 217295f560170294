package protocol

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// TargetMark is the ID of a version marker by which a run says that it writes a target. Markers are indexed in
// TemporalChangeVersion, the one list that a workflow can add to on a cluster where nobody has defined search attributes.
func TargetMark(uri string) string {
	// The SDK indexes 2 kB of them in all, and servers differ in how a query escapes quotes.
	if len(uri) > 200 || strings.ContainsAny(uri, `'"\`) {
		return fmt.Sprintf("writes:%.12x", sha256.Sum256([]byte(uri)))
	}
	return "writes:" + uri
}

// TargetQuery finds the runs that write a target.
func TargetQuery(uri string) string { return "TemporalChangeVersion = '" + TargetMark(uri) + "-1'" }
