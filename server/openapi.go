package server

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/internal/option"
	"treepo/sampling"
)

type node = map[string]any

// schema answers with OpenAPI 3.1, made from the routes and the tags of their types.
func (s *Server) schema(c *fasthttp.RequestCtx) error {
	paths := node{}
	for path, r := range s.routes {
		operation := r.operation()
		if path == modelPath {
			path += "{model}"
			operation["parameters"] = []node{{"name": "model", "in": "path", "required": true, "schema": node{"type": "string"}}}
		}
		paths[path] = node{strings.ToLower(r.method): operation}
	}
	return writeJSON(c, node{
		"openapi": "3.1.0", "info": node{"title": "treepo", "version": "1"}, "paths": paths, "security": []node{{}, {"key": []string{}}},
		"components": node{"securitySchemes": node{"key": node{"type": "http", "scheme": "bearer"}}, "schemas": node{"Error": schemaOf(reflect.TypeFor[errorResponse]())}},
	})
}

func (r route) operation() node {
	asJSON := func(schema node) node { return node{"application/json": node{"schema": schema}} }
	ok := node{"description": "Success"}
	operation := node{"summary": r.summary, "responses": node{
		"200": ok, "default": node{"description": "An error", "content": asJSON(node{"$ref": "#/components/schemas/Error"})},
	}}
	if r.response != nil {
		ok["content"] = asJSON(schemaOf(reflect.TypeOf(r.response)))
	}
	if r.query != nil {
		var parameters []node
		for _, o := range option.Of(r.query) {
			parameters = append(parameters, node{"name": o.Name, "in": "query", "description": o.Help, "schema": schemaOf(o.Type())})
		}
		operation["parameters"] = parameters
	}
	if r.body == nil {
		return operation
	}
	properties := node{}
	for _, o := range slices.Backward(option.Of(r.body)) { // of two with one name, the first counts
		property, _ := properties[o.Name].(node)
		if property == nil {
			property = schemaOf(o.Type())
		}
		if o.Help != "" {
			property["description"] = o.Help
		}
		if properties[o.Name] = property; !o.IsZero() {
			property["default"] = o.Get()
		}
	}
	content := asJSON(node{"type": "object", "properties": properties})
	if _, takesTensors := r.body.(*weightsRequest); takesTensors {
		content["application/octet-stream"] = node{"schema": node{"type": "string", "format": "binary"}}
	} else if properties["stream"] != nil {
		ok["content"].(node)["text/event-stream"] = node{}
	}
	operation["requestBody"] = node{"content": content}
	return operation
}

func listOf(item node) node { return node{"type": "array", "items": item} }

func schemaOf(t reflect.Type) node {
	text, ids := node{"type": "string"}, listOf(node{"type": "integer"})
	switch t { // the types that read themselves
	case reflect.TypeFor[prompts]():
		return node{"anyOf": []node{text, ids, listOf(text), listOf(ids)}}
	case reflect.TypeFor[sampling.Strings]():
		return node{"anyOf": []node{text, listOf(text)}}
	case reflect.TypeFor[messages]():
		return listOf(node{"type": "object", "required": []string{"role"}, "properties": node{"role": text, "content": node{}}})
	case reflect.TypeFor[jsonObject]():
		return node{"type": "object"}
	}
	if t.Implements(reflect.TypeFor[json.Marshaler]()) {
		return node{}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return node{"anyOf": []node{schemaOf(t.Elem()), {"type": "null"}}}
	case reflect.Slice:
		return listOf(schemaOf(t.Elem()))
	case reflect.Map:
		return node{"type": "object", "additionalProperties": schemaOf(t.Elem())}
	case reflect.Struct:
		properties := node{}
		for _, o := range option.Of(reflect.New(t).Interface()) {
			properties[o.Name] = schemaOf(o.Type())
		}
		return node{"type": "object", "properties": properties}
	case reflect.Bool:
		return node{"type": "boolean"}
	case reflect.String:
		return text
	case reflect.Float32, reflect.Float64:
		return node{"type": "number"}
	case reflect.Interface:
		return node{}
	}
	return node{"type": "integer"}
}
