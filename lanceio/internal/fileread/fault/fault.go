// Package fault words the ways in which a data file's content can stop a read.
package fault

import (
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Damaged reports content that no Lance writer produces.
func Damaged(format string, args ...any) error {
	return failure.BadInput.Errorf("the file is damaged: "+format, args...)
}

// Unsupported refuses a feature, which format names.
func Unsupported(format string, args ...any) error {
	return failure.Unsupported.Errorf(format+" is not supported", args...)
}

// RowTooLarge reports a row that decodes to more than a file of its size is believed to hold.
func RowTooLarge(ceiling int64) error {
	return failure.BadInput.Errorf("a row decodes to more than %d bytes, the limit for a file of this size: it may be damaged", ceiling)
}

// Variant names the member of its only oneof that an encoding's message holds.
func Variant(message proto.Message) string {
	m := message.ProtoReflect()
	if field := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); field != nil {
		return string(field.Name())
	}
	return "(none)"
}

// Unguarded lets panics through Guard, so that tests and fuzzers see them.
var Unguarded bool

// Guard turns a panic into an error. It is the last net under the decoders' own checks.
func Guard(run func() error) (err error) {
	defer func() {
		if Unguarded {
			return
		}
		if cause := recover(); cause != nil {
			err = Damaged("decoding failed: %v", cause)
		}
	}()
	return run()
}
