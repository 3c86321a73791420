# The filters that jaq lacks, or defines otherwise than jq. Each can call only those before it.
# A name with `_` before it keeps jaq's own filter within reach of the one that replaces it.

def toboolean:
  if . == true or . == "true" then true
  elif . == false or . == "false" then false
  else error("cannot parse \(tojson) as a boolean") end;
def trimstr($affix): ltrimstr($affix) | rtrimstr($affix);
def format($name):
  if $name == "text" then @text elif $name == "json" then @json
  elif $name == "csv" then @csv elif $name == "tsv" then @tsv
  elif $name == "html" then @html elif $name == "sh" then @sh
  elif $name == "uri" then @uri elif $name == "urid" then @urid
  elif $name == "base64" then @base64 elif $name == "base64d" then @base64d
  else error("there is no format \($name | tojson)") end;

def _round: round;
def round: if _is_decimal then round(0) else _round end;
def _floor: floor;
def floor: if _is_decimal then floor(0) else _floor end;
def _ceil: ceil;
def ceil: if _is_decimal then ceil(0) else _ceil end;
def _trunc: trunc;
def trunc: if _is_decimal then trunc(0) else _trunc end;

def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;
def _mktime: mktime;
def mktime: _mktime | floor;
def gamma: lgamma;

def _range($from; $upto; $by): range($from; $upto; $by);
def _number: if isnumber then . else error("cannot use \(tojson) as number") end;
def range($from; $upto; $by):
  if $by == 0 then empty else _range($from | _number; $upto | _number; $by | _number) end;
def range($from; $upto): _range($from | _number; $upto | _number; 1);
def range($upto): _range(0; $upto | _number; 1);
def _reverse: reverse;
def reverse: if length == 0 then [] else _reverse end;
def transpose: [range(map(length) | max // 0) as $index | map(.[$index])];

def flatten($depth):
  def leaves($levels): .[] | if isarray and $levels != 0 then leaves($levels - 1) end;
  if $depth < 0 then error("the depth to flatten is negative") else [leaves($depth)] end;
def flatten: [.[] | recurse(arrays[]) | select(isarray | not)];
def pick(places): reduce path_value(places) as [$path, $value] (null; setpath($path; $value));

def IN(candidates): . as $value | any(candidates; . == $value);
def IN(values; candidates): any(values; IN(candidates));
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key): rows | [., $index[key]];
def JOIN($index; rows; key; combine): JOIN($index; rows; key) | combine;
def JOIN($index; key): [JOIN($index; .[]; key)];

def tostream:
  def events($path):
    if . > [] and . != {} then
      keys_unsorted as $keys
      | ($keys[] as $key | .[$key] | events($path + [$key])), [$path + $keys[-1:]]
    else [$path, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ([null, false];
    (if .[1] then null else .[0] end)
    | if $event | length == 2 then [setpath($event[0]; $event[1]), $event[0] == []]
      else [., ($event[0] | length == 1)] end;
    select(.[1])[0]);
def truncate_stream(events):
  . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

def test($regex): if $regex | isarray then test($regex[0]; $regex[1]) else test($regex; null) end;
def match($regex): if $regex | isarray then match($regex[0]; $regex[1]) else match($regex; null) end;
def capture($regex):
  if $regex | isarray then capture($regex[0]; $regex[1]) else capture($regex; null) end;
def scan($regex; $flags):
  match($regex; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($regex): scan($regex; null);
def split($regex; $flags): _split($regex; "g" + $flags);
def splits($regex; $flags): split($regex; $flags)[];
def splits($regex): splits($regex; null);
