{{/* The value of PODPATCH_PATCHES, as YAML. agent/podpatch/install/packing.py has the format and its reasons. */}}
{{- define "podpatch.patches" -}}
  {{- $packed := "" -}}
  {{- range $name, $text := . -}}
    {{- /* To a regular expression, a byte that is not UTF-8 looks like U+FFFD. */ -}}
    {{- if regexMatch `[\x00\x{fffd}]` (replace "\ufffd" "" $text) -}}
      {{- fail (printf "%s is not UTF-8 text. Save it as UTF-8, which is all that Helm passes on." $name) -}}
    {{- end -}}
    {{- $text = trimPrefix "\ufeff" $text -}}
    {{- $notes := list -}}
    {{- if and (contains "\r\n" $text) (not (regexMatch `(^|[^\r])\n` $text)) -}}
      {{- $text = replace "\r\n" "\n" $text -}}
      {{- $notes = append $notes "crlf" -}}
    {{- end -}}
    {{- if not (hasSuffix "\n" $text) -}}
      {{- $text = print $text "\n" -}}
      {{- $notes = append $notes "no final newline" -}}
    {{- end -}}
    {{- $noted := empty $notes | ternary "" (printf " (%s)" (join ", " $notes)) -}}
    {{- $packed = printf "%s--- # %s%s\n%s" $packed $name $noted (regexReplaceAll `(?m)^---( +#)` $text "--- ${1}") -}}
  {{- end -}}
  {{- $packed = replace "$" "$$" $packed -}}
  {{- if gt (len $packed) 65536 -}}
    {{- fail (printf "The patches take %d bytes, and a DaemonSet carries at most 65536. Shorten them." (len $packed)) -}}
  {{- end -}}
  {{- /* A literal block, unless it can't hold the text, or the text has the words that Helm strips from its output. */ -}}
  {{- if regexMatch `^$|<no value>|[\x00-\x08\x0b-\x1f\x7f-\x9f\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]` $packed -}}
    {{- quote $packed | replace "<" `\x3c` -}}
  {{- else -}}
    |{{ if hasSuffix "\n\n" $packed }}+{{ end }}{{ trimSuffix "\n" $packed | nindent 12 }}
  {{- end -}}
{{- end -}}
