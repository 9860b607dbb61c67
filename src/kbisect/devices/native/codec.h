// How each type of field goes to JSON and back. codec.py adds `pack` and `unpack` for each struct.
#pragma once
#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "messages.h"

namespace kb::messages {

using Json = nlohmann::json;

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;
template <class T, size_t size>
constexpr bool kIsList<std::array<T, size>> = true;
template <class T>
constexpr bool kIsScalar = std::is_integral_v<T> || std::is_same_v<T, std::string>;

// Straight into the text, which is many times quicker than through a Json. A comma follows each value.
template <class T>
void write(std::string& text, const T& value) {
  auto close = [&](char bracket) {
    if (text.back() == ',') text.pop_back();
    text += bracket;
  };
  if constexpr (std::is_same_v<T, bool>) {
    text += value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    char digits[20];
    text.append(digits, std::to_chars(digits, std::end(digits), value).ptr - digits);
  } else if constexpr (std::is_same_v<T, std::string>) {
    auto is_plain = [](char letter) {
      return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (std::all_of(value.begin(), value.end(), is_plain))
      text.append(1, '"').append(value) += '"';
    else
      text += Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
  } else if constexpr (kIsList<T>) {
    text += '[';
    for (const auto& each : value) write(text, each);
    close(']');
  } else {
    text += '{';
    pack(text, value);
    close('}');
  }
  text += ',';
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (kIsScalar<T>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, std::array<uint32_t, 3>>) {
    json.get_to(value);
  } else if constexpr (kIsList<T>) {
    for (const Json& each : json) read(each, value.emplace_back());
  } else {
    unpack(json, value);
  }
}

template <class T>
void put(std::string& object, std::string_view key, const T& value) {
  object += '"';
  object.append(key).append("\":", 2);
  write(object, value);
}
template <class T>
void put(std::string& object, std::string_view key, const std::optional<T>& value) {
  if (value) put(object, key, *value);
}

template <class T>
void get(const Json& object, const char* key, T& value) {
  read(object.at(key), value);
}
template <class T>
void get(const Json& object, const char* key, std::optional<T>& value) {
  if (!object.at(key).is_null()) get(object, key, value.emplace());
}

// Bytes travel in base 64.
constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline void put_bytes(std::string& object, const char* key, const std::string& bytes) {
  std::string text;
  unsigned bits = 0, count = 0;
  for (unsigned char byte : bytes) {
    bits = bits << 8 | byte;
    for (count += 8; count >= 6; count -= 6) text += kDigits[bits >> (count - 6) & 63];
  }
  if (count) text += kDigits[bits << (6 - count) & 63];
  put(object, key, text.append(-text.size() % 4, '='));
}

inline void get_bytes(const Json& object, const char* key, std::string& bytes) {
  unsigned bits = 0, count = 0;
  for (char digit : object.at(key).get_ref<const std::string&>()) {
    if (digit == '=') break;
    bits = bits << 6 | kDigits.find(digit);
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
}

template <class Message>
std::string line_of(const Message& message) {
  std::string line;
  line.reserve(256);
  write(line, message);
  line.back() = '\n';
  return line;
}

// False if the line holds a message of another type.
template <class Message>
bool parse(const std::string& line, const std::string& type, Message& message) {
  Json json = Json::parse(line);
  if (json.at("type").get_ref<const std::string&>() != type) return false;
  unpack(json, message);
  return true;
}

}  // namespace kb::messages
