-- Returns the `cjson` library. Each instance has settings of its own, which last until the interpreter is flushed.
local host = ...

local function integer(lowest, highest)
  return function(value)
    value = tonumber(value)
    return value and value >= lowest and value <= highest and math.floor(value) or nil,
      "expected integer between " .. lowest .. " and " .. highest
  end
end

local function switch(third_choice)
  return function(value)
    if value == true or value == "on" then return true end
    if value == false or value == "off" then return false end
    return value == third_choice and value or nil, "invalid option '" .. tostring(value) .. "'"
  end
end

local MOST = 2 ^ 31 - 1

local function new()
  -- `Setting` in mod.rs names these positions.
  local settings = { 1000, 1000, 14, false, true, false, 2, 10, true }

  -- A function that changes the settings from `first` on that it is given values for, and returns them all.
  local function accessor(first, ...)
    local readers = { ... }
    return function(...)
      for offset, read in ipairs(readers) do
        local given = select(offset, ...)
        if given ~= nil then
          local value, problem = read(given)
          if value == nil then error("bad argument #" .. offset .. " (" .. problem .. ")", 2) end
          settings[first + offset - 1] = value
        end
      end
      return unpack(settings, first, first + #readers - 1)
    end
  end

  local encode, decode = host.json(settings)
  return {
    _NAME = "cjson", _VERSION = "2.1.0", null = host.null, new = new, encode = encode, decode = decode,
    encode_max_depth = accessor(1, integer(1, MOST)),
    decode_max_depth = accessor(2, integer(1, MOST)),
    encode_number_precision = accessor(3, integer(1, 14)),
    encode_invalid_numbers = accessor(4, switch("null")),
    decode_invalid_numbers = accessor(5, switch()),
    encode_sparse_array = accessor(6, switch(), integer(0, MOST), integer(0, MOST)),
    -- It tunes memory use and changes no result.
    encode_keep_buffer = accessor(9, switch()),
  }
end

return new()
