// How each type of field goes to JSON and back. codec.py adds `pack` and `unpack` for each struct.
#pragma once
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

template <class T>
Json written(const T& value) {
  if constexpr (kIsScalar<T>) {
    return value;
  } else if constexpr (kIsList<T>) {
    Json::array_t list;
    list.reserve(value.size());
    for (const auto& each : value) list.push_back(written(each));
    return list;
  } else {
    Json object;
    pack(object, value);
    return object;
  }
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (kIsScalar<T>) {
    json.get_to(value);
  } else if constexpr (kIsList<T>) {
    for (const Json& each : json) read(each, value.emplace_back());
  } else {
    unpack(json, value);
  }
}

template <class T>
void put(Json& object, const char* key, const T& value) {
  object[key] = written(value);
}
template <class T>
void put(Json& object, const char* key, const std::optional<T>& value) {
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

inline void put_bytes(Json& object, const char* key, const std::string& bytes) {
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
  return written(message).dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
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
