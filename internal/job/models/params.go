package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// params is what a step says about the answers that it wants.
type params struct {
	Model      string
	Dimensions int32
	System     string
	Prompt     string
	// Body adds fields to each request, or with null removes them.
	Body map[string]json.RawMessage
}

// parseParams takes model, prompt and body, and one key that only this transform has.
func parseParams(given map[string]any, own string) (p params, err error) {
	targets := map[string]struct {
		into any
		want string
	}{
		"model": {&p.Model, "text"}, "prompt": {&p.Prompt, "text"}, "system": {&p.System, "text"},
		"dimensions": {&p.Dimensions, "a whole number"}, "body": {&p.Body, "keys and values"},
	}
	known := []string{"model", own, "prompt", "body"}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, key) {
			return p, fmt.Errorf("params: unknown key %q%s; the keys are %s. Other fields of a request go in body, and the endpoint is set in the worker's declaration",
				key, arrowx.Suggest(key, known), strings.Join(known, ", "))
		}
		data, err := json.Marshal(given[key])
		if err != nil || json.Unmarshal(data, targets[key].into) != nil {
			return p, fmt.Errorf("params.%s must be %s", key, targets[key].want)
		}
	}
	for _, key := range []string{"model", "input", "messages", "stream"} {
		if _, found := p.Body[key]; found {
			return p, fmt.Errorf("params.body cannot set %q, which is the transform's own", key)
		}
	}
	if p.Model == "" {
		return p, errors.New("params.model is required")
	}
	if given["dimensions"] != nil && p.Dimensions <= 0 {
		return p, errors.New("params.dimensions must be positive")
	}
	return p, nil
}

// request completes the transform's own fields.
func (p params) request(fields map[string]any) map[string]any {
	fields["model"] = p.Model
	for key, value := range p.Body {
		if fields[key] = value; p.removes(key) {
			delete(fields, key)
		}
	}
	return fields
}

func (p params) removes(key string) bool { return string(p.Body[key]) == "null" }
