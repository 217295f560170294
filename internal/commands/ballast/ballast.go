// Package ballast holds memory that counts as live heap, but is never touched and so is never resident.
//
// It imports nothing, so that it is initialised before other packages have made garbage. Later the runtime may
// reuse a freed page for it, and then clears all of it. Coming first also spares start-up its collections.
package ballast

var held = make([]byte, 192<<20) //nolint:unused // only the collector looks at it

// Drop gives the ballast up.
func Drop() { held = nil }
