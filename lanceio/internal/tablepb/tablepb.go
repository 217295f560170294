// Package tablepb holds the protobuf messages of a Lance dataset's manifests and transactions.
//
// Only the fields that we act on are declared. The rest travel along as unknown fields.
package tablepb

//go:generate sh -c "cd .. && buf generate --path tablepb"
