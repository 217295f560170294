package schema

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// primaryKeyKey marks a part of the primary key. Newer releases add keys that begin with it.
const primaryKeyKey = "lance-schema:unenforced-primary-key"

func isKeyMark(key string) bool { return strings.HasPrefix(key, primaryKeyKey) }

// hasInvalidKey reports a part of the primary key that is nullable, nested, or in a list or a nullable struct.
// Official Lance cannot scan a dataset that has one. Allowed says whether the parents permit a key.
func hasInvalidKey(fields []*Field, allowed bool) bool {
	return slices.ContainsFunc(fields, func(f *Field) bool {
		fits := allowed && !f.Nullable
		marked := slices.ContainsFunc(f.Metadata.Keys(), isKeyMark)
		return marked && (!fits || len(f.Children) > 0) || hasInvalidKey(f.Children, fits && f.Type.ID() == arrow.STRUCT)
	})
}

// dropKey removes the whole primary key, since some of its parts alone are no key.
func dropKey(fields []*Field) {
	for _, f := range fields {
		marks := slices.DeleteFunc(slices.Clone(f.Metadata.Keys()), func(key string) bool { return !isKeyMark(key) })
		f.Metadata = without(f.Metadata, marks...)
		if dropKey(f.Children); len(f.Children) > 0 {
			f.Type = withChildren(f.Type, mapFields(f.Children, (*Field).Arrow))
		}
	}
}
