// Package python carries the helper for transforms in Python, so that a worker can hand it to their scripts.
package python

import _ "embed"

// Helper is the source of the module lanceflow_transform.
//
//go:embed lanceflow_transform.py
var Helper string
