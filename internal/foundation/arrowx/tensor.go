package arrowx

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

// TensorClash describes the first tensors, at the same place in two fields, that arrange their items differently.
// Their storage types can be equal, so a cast would scramble them without an error.
func TensorClash(a, b arrow.Field) (inA, inB string, clash bool) {
	if inA, inB = tensorLayout(a), tensorLayout(b); inA != "" && inB != "" {
		return inA, inB, inA != inB
	}
	left, leftNests := storage(a.Type).(arrow.NestedType)
	right, rightNests := storage(b.Type).(arrow.NestedType)
	if !leftNests || !rightNests {
		return "", "", false
	}
	for _, x := range left.Fields() {
		for _, y := range right.Fields() {
			if x.Name != y.Name && left.ID() == arrow.STRUCT {
				continue
			}
			if inA, inB, clash = TensorClash(x, y); clash {
				return inA, inB, true
			}
		}
	}
	return "", "", false
}

// tensorLayout is empty for a field that is no fixed-shape tensor.
func tensorLayout(field arrow.Field) string {
	name, _ := field.Metadata.GetValue("ARROW:extension:name")
	parameters, _ := field.Metadata.GetValue("ARROW:extension:metadata")
	if extension, ok := field.Type.(arrow.ExtensionType); ok {
		name, parameters = extension.ExtensionName(), extension.Serialize()
	}
	var tensor struct{ Shape, Permutation []int64 }
	if name != "arrow.fixed_shape_tensor" || json.Unmarshal([]byte(parameters), &tensor) != nil {
		return ""
	}
	if slices.IsSorted(tensor.Permutation) {
		return fmt.Sprintf("tensors of shape %v", tensor.Shape)
	}
	return fmt.Sprintf("tensors of shape %v and permutation %v", tensor.Shape, tensor.Permutation)
}
