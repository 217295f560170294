package fetch

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// Describe reads the stored description of a page or column. It refuses one with a field that we do
// not know, since that may change what the bytes mean.
func Describe(stored []byte, typeURL string, description proto.Message) error {
	var wrapper anypb.Any
	if err := proto.Unmarshal(stored, &wrapper); err != nil {
		return fault.Damaged("unreadable encoding: %v", err)
	}
	if wrapper.GetTypeUrl() != typeURL {
		return fault.Unsupported("the kind of encoding %.80q", wrapper.GetTypeUrl())
	}
	if err := (proto.UnmarshalOptions{RecursionLimit: 300}).Unmarshal(wrapper.GetValue(), description); err != nil {
		return fault.Damaged("unreadable encoding: %v", err)
	}
	return refuseUnknown(description.ProtoReflect())
}

func refuseUnknown(message protoreflect.Message) (err error) {
	if unknown := message.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return fault.Unsupported("an unknown encoding or flag (field %d of %s)", number, message.Descriptor().Name())
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				err = refuseUnknown(value.List().Get(i).Message())
			}
		default:
			err = refuseUnknown(value.Message())
		}
		return err == nil
	})
	return err
}
